//! What Postgres tells about the functions and operators that a query names.

use larder_core::Result;
use sqlx::PgConnection;

use crate::catalog::{Function, FunctionBody};

/// Objects from 16384 on are not Postgres's own. An aggregate is marked immutable whatever it
/// calls, so it stands for its steps. An extension's operator that is only stable, as pg_trgm's are, reads a setting at most.
const FUNCTIONS: &str = "
SELECT called.name,
       CASE WHEN p.oid < 16384 THEN 'built in'
            WHEN lanname IN ('c', 'internal') AND prokind <> 'a' OR EXISTS (
                SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
                THEN 'native'
            WHEN prokind = 'a' THEN 'sql'
            WHEN proconfig IS NULL THEN lanname::text ELSE '' END,
       provolatile = 'i' OR provolatile = 's' AND is_operator AND lanname = 'c',
       coalesce((SELECT 'SELECT ' || string_agg(step::regproc || '()', ', ')
                 FROM pg_aggregate, unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]) step
                 WHERE aggfnoid = p.oid AND step <> 0), prosrc),
       CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) END, pg_get_expr(proargdefaults, 0),
       concat_ws(' ', p.oid, p.xmin)
FROM (SELECT proname::text, oid, false FROM pg_proc WHERE proname = ANY ($1::text[]::name[])
      UNION ALL SELECT oprname::text, oprcode::oid, true FROM pg_operator
      WHERE oid >= 16384 AND oprname = ANY ($1::text[]::name[])) AS called (name, oid, is_operator)
JOIN pg_proc p ON p.oid = called.oid JOIN pg_language l ON l.oid = prolang
WHERE prokind <> 'p' AND prorettype <> 'trigger'::regtype";

type FunctionRow = (String, String, bool, String, Option<String>, Option<String>, String);

pub(super) async fn named(
    connection: &mut PgConnection,
    names: &[String],
) -> Result<Vec<Function>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let rows: Vec<FunctionRow> =
        sqlx::query_as(FUNCTIONS).bind(names).fetch_all(connection).await?;
    Ok(rows.into_iter().map(function).collect())
}

fn function(row: FunctionRow) -> Function {
    let (name, language, is_immutable, source, definition, defaults, version) = row;
    let body = match &*language {
        "built in" => FunctionBody::BuiltIn { is_immutable },
        "native" => FunctionBody::Native { is_immutable },
        "sql" => {
            let body = definition.map_or(source, |it| standard_body(&it).unwrap_or(it));
            let defaults = defaults.map(|list| format!("SELECT {list}"));
            FunctionBody::Sql([body].into_iter().chain(defaults).collect())
        }
        _ => FunctionBody::Unknown,
    };
    Function { name, body, version }
}

/// Of a function that was given as `RETURN ..` or `BEGIN ATOMIC .. END`.
fn standard_body(definition: &str) -> Option<String> {
    match definition.split_once("\nBEGIN ATOMIC\n") {
        Some((_, block)) => block.trim_end().strip_suffix("END").map(str::to_owned),
        None => definition.split_once("\nRETURN ").map(|(_, value)| format!("SELECT {value}")),
    }
}
