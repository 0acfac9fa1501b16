//! The HTML of a product's page. maud escapes every value in it.

use std::sync::Arc;

use maud::{DOCTYPE, html};

use crate::models::{Category, Product, Review};

pub fn render(product: &Product, category: Option<&Category>, reviews: &[Arc<Review>]) -> String {
    let price = format!("{}.{:02}", product.price_cents / 100, product.price_cents % 100);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (product.name) }
                link rel="stylesheet" href="/assets/shop.css";
            }
            body.product {
                @if let Some(category) = category { small { (category.name) } }
                h1 { (product.name) }
                p { strong { (price) } " · " (product.stock) " in stock · " (product.sku) }
                h2 { "Reviews" }
                @for review in reviews {
                    p.review {
                        span role="img" aria-label={ (review.rating) " of 5" } {
                            @for star in 1..=5 { @if star <= review.rating { "★" } @else { "☆" } }
                        }
                        (review.body)
                    }
                }
                @if reviews.is_empty() { p { "None yet." } }
            }
        }
    };
    page.into_string()
}
