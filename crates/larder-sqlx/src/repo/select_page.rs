//! Selecting one page, so that an index lets the database begin at its first row.

use std::sync::Arc;

use larder_core::Result;
use larder_core::codec::Value;
use sqlx::Row;

use super::Keys;
use super::paging::{Paging, Place, bad_cursor, cursor};
use super::select::Decode;
use crate::dialect::{Dialect, Sql, is_bad_data};
use crate::schema::{Access, Plan};

/// The rows of a page of any model, and the cursor of the next.
pub(super) type AnyPage = (Vec<Value>, Option<String>);

/// The rows that equal a place in the columns before `term`, and in that one meet the test.
struct Range {
    term: usize,
    /// Follows the column, and is followed by the place's value if it ends in a space.
    test: &'static str,
}

/// One page of the list under the only key.
pub(super) struct PageSelect<'a, DB: Dialect> {
    pub plan: &'a Plan,
    pub access: &'a Access,
    pub keys: &'a Keys<DB>,
    pub paging: &'a Paging,
}

impl<DB: Dialect> PageSelect<'_, DB> {
    pub async fn run(
        &self,
        connection: &mut DB::Connection,
        decode: Decode<Value, DB>,
    ) -> Result<AnyPage> {
        let Self { plan, access, paging, .. } = *self;
        let start = paging.start(plan, access)?;
        let fetched = DB::fetch(connection, self.statement(start.as_ref())?).await;
        // Anyone can compute a checksum, and a migration can change a column's type.
        let rows = fetched
            .map_err(|it| if start.is_some() && is_bad_data(&it) { bad_cursor() } else { it })?;
        let next = match rows.get(paging.limit - 1).filter(|_| rows.len() > paging.limit) {
            Some(last) => {
                let end =
                    (last.len() - access.order.len()..last.len()).map(|at| DB::text(last, at));
                Some(cursor(&end.collect::<Result<_>>()?, plan, access)?)
            }
            None => None,
        };
        let rows =
            rows.into_iter().take(paging.limit).map(|row| Ok(decode(&Arc::new(row), &[])?.0));
        Ok((rows.collect::<Result<_>>()?, next))
    }

    /// Each row ends with its place. One row more tells whether there is a next page.
    fn statement(&self, start: Option<&Place>) -> Result<Sql<DB>> {
        let Self { plan, access, keys, paging } = *self;
        let mut sql = Sql::new(format!("{} {}", DB::SELECT_SORTED, plan.select_list));
        for (term, &(column, _)) in access.order.iter().enumerate() {
            let described = plan.described(column).ok_or_else(bad_cursor)?;
            let text = DB::sort_text(&plan.qualified::<DB>(column), described);
            sql.push(&format!(", {text} AS larder_place_{term}"));
        }
        match start.map(|start| (start, self.ranges_after(start))) {
            None => keys.push_from(&mut sql, plan, access, 0)?,
            Some((start, ranges)) => match &ranges[..] {
                [] => return Err(bad_cursor()),
                [only] => self.push_range(&mut sql, start, only)?,
                several => self.push_union(&mut sql, start, several)?,
            },
        }
        // Not bound, or Postgres would plan for a tenth of the list.
        sql.push(&access.order_by).push(&format!(" LIMIT {}", paging.limit + 1));
        if paging.offset > 0 {
            sql.push(" OFFSET ").bind(|it| DB::add_integer(it, paging.offset.cast_signed()))?;
        }
        Ok(sql)
    }

    /// Between them they hold every row that is sorted after the place.
    fn ranges_after(&self, start: &Place) -> Vec<Range> {
        let mut ranges = Vec::new();
        for (term, (&(column, descending), value)) in
            self.access.order.iter().zip(start).enumerate()
        {
            let nulls_come_first = DB::NULLS_FIRST != descending;
            let beyond = match value {
                Some(_) => Some(if descending { " < " } else { " > " }),
                None => nulls_come_first.then_some(" IS NOT NULL"),
            };
            let has_nulls_later =
                value.is_some() && !nulls_come_first && !self.plan.model.id.contains(&column);
            let tests = beyond.into_iter().chain(has_nulls_later.then_some(" IS NULL"));
            ranges.extend(tests.map(|test| Range { term, test }));
        }
        ranges
    }

    fn push_range(&self, sql: &mut Sql<DB>, start: &Place, range: &Range) -> Result<()> {
        let Self { plan, access, keys, .. } = *self;
        keys.push_from(sql, plan, access, 0)?;
        for (term, (&(column, _), value)) in
            access.order.iter().zip(start).enumerate().take(range.term + 1)
        {
            let test = match value {
                _ if term == range.term => range.test,
                Some(_) => " = ",
                None => " IS NULL",
            };
            sql.push(" AND ").push(&plan.qualified::<DB>(column)).push(test);
            if let Some((text, described)) = value.as_ref().zip(plan.described(column))
                && test.ends_with(' ')
            {
                DB::push_sort_value(sql, text, described).map_err(|_| bad_cursor())?;
            }
        }
        Ok(())
    }

    /// Given an OR of the ranges, Postgres and SQLite would walk the index from the start of the list. So
    /// each gives its first ids. The rows are then sorted as the table's, since a union may change a type.
    fn push_union(&self, sql: &mut Sql<DB>, start: &Place, ranges: &[Range]) -> Result<()> {
        let Self { plan, access, paging, .. } = *self;
        let id = |between: &str, joint: &str| {
            let parts = plan.model.id.iter().enumerate();
            let parts = parts.map(|(part, &it)| {
                format!("{}{between}larder_id_{part}", plan.qualified::<DB>(it))
            });
            Vec::from_iter(parts).join(joint)
        };
        let most = paging.offset + paging.limit as u64 + 1;
        sql.push(" FROM (");
        for (at, range) in ranges.iter().enumerate() {
            sql.separate(at, " UNION ALL ").push("SELECT * FROM (SELECT ").push(&id(" AS ", ", "));
            self.push_range(sql, start, range)?;
            sql.push(&access.order_by).push(&format!(" LIMIT {most}) AS larder_range_{at}"));
        }
        sql.push(") AS larder_page CROSS JOIN ").push(&plan.quoted_table);
        sql.push(" WHERE ").push(&id(" = ", " AND "));
        Ok(())
    }
}
