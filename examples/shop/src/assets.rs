//! The shop in a browser, built into the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn routes() -> Router {
    let file = |kind, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", file(HTML, include_str!("../assets/index.html")))
        .route("/assets/shop.css", file(CSS, include_str!("../assets/shop.css")))
        .route("/assets/shop.js", file(SCRIPT, include_str!("../assets/shop.js")))
        .route("/assets/activity.js", file(SCRIPT, include_str!("../assets/activity.js")))
        .route("/assets/forms.js", file(SCRIPT, include_str!("../assets/forms.js")))
        .route("/assets/numbers.js", file(SCRIPT, include_str!("../assets/numbers.js")))
        .route("/assets/dom.js", file(SCRIPT, include_str!("../assets/dom.js")))
}
