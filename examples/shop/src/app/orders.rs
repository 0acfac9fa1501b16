use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use larder::{Db, Dialect, Stored};
use serde::Deserialize;

use crate::database::RawSql;
use crate::error::{ApiError, Result};
use crate::headers::Invalidated;
use crate::input::{Item, Items};
use crate::models::{Bestseller, Bestsellers, Order, OrderLine, Product};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewOrder {
    items: Items,
}

/// An early return drops the transaction. That rolls it back, invalidates nothing and runs no hook.
pub async fn place<DB: Dialect>(
    State(db): State<Db<DB>>,
    Json(new): Json<NewOrder>,
) -> Result<impl IntoResponse>
where
    Product: Stored<DB>,
    Order: Stored<DB>,
    OrderLine: Stored<DB>,
{
    let Items(mut items) = new.items;
    // Orders that lock their products in the same order cannot deadlock.
    items.sort_by_key(|item| item.product_id);

    let mut tx = db.begin().await?;
    let mut lines = Vec::new();
    for Item { product_id, quantity } in items {
        let taken = tx.try_modify(product_id, |product| take_stock(product, quantity.0)).await?;
        lines.push((taken, quantity.0));
    }
    let total_cents = lines.iter().map(|(product, quantity)| product.price_cents * quantity).sum();
    let order = tx.insert(&Order { id: 0, total_cents }).await?;
    for (Product { id, price_cents, .. }, quantity) in lines {
        let line =
            OrderLine { id: 0, order_id: order.id, product_id: Some(id), quantity, price_cents };
        tx.insert(&line).await?;
    }
    // Where a real shop would send the confirmation.
    tx.after_commit(async move {
        tracing::info!(order = order.id, "order placed");
        metrics::counter!("shop_orders_total").increment(1);
    });
    Ok((StatusCode::CREATED, Invalidated(tx.commit().await?), Json(order)))
}

fn take_stock(product: &mut Product, quantity: i64) -> Result<()> {
    if product.stock < quantity {
        let message = format!("product {} has only {} in stock", product.id, product.stock);
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    product.stock -= quantity;
    Ok(())
}

/// `OrderLine` declares this key, which covers the SQL. The names come from cached reads.
pub async fn bestsellers<DB: RawSql>(State(db): State<Db<DB>>) -> Result<Json<Arc<Vec<Bestseller>>>>
where
    Product: Stored<DB>,
{
    let bestsellers = db.fetch(Bestsellers, |cx| async move {
        let sql = "SELECT product_id, CAST(sum(quantity) AS BIGINT) AS sold FROM order_lines
                   WHERE product_id IS NOT NULL GROUP BY product_id ORDER BY sold DESC, product_id LIMIT 5";
        let sales = DB::fetch_pairs(cx.pool(), sql).await?;
        let products = cx.repo::<Product>().get_many(sales.iter().map(|sale| sale.0)).await?;
        let named = sales.into_iter().zip(products).filter_map(|((product_id, sold), product)| {
            Some(Bestseller { product_id, name: product?.name.clone(), sold })
        });
        Ok(named.collect())
    });
    Ok(Json(bestsellers.await?))
}
