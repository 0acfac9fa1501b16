use larder::{KeyPart, cache_key};

cache_key! {
    Empty -> u8 = "";
    Misspelled(product_id: i64) -> u8 = "a:{productid}";
    Undeclared -> u8 = "b:{id}";
    Unused(id: i64, page: u32) -> u8 = "c:{id}";
    Repeated(id: i64) -> u8 = "d:{id}:{id}";
    Formatted(id: i64) -> u8 = "e:{id:04}";
    Unclosed(id: i64) -> u8 = "f:{id";
    Borrowed(name: &str) -> u8 = "g:{name}";
    TooMany(a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8, i: u8) = "{a}{b}{c}{d}{e}{f}{g}{h}{i}";

    First(id: i64) -> u8 = "h:{id}";
    Second(name: String) -> u8 = "h:{name}";
    First = "i";

    TagWithOptions = "j", ttl = "1m";
    BadOptions -> u8 = "k", tll = "1m", write_through;
    NoComma -> u8 = "l" ttl = "1m";
    NoTemplate -> u8;
    NoName(i64) -> u8 = "m:{id}";
}

#[derive(KeyPart)]
struct Pair(i32, i32);

#[derive(KeyPart)]
enum Shape {
    Point,
    Circle(u32),
}

#[derive(KeyPart)]
#[key(opaque)]
struct Wrapper(i64);

// None of the mistakes above causes an error where the key is used.
fn main() {
    fn key(_: impl larder::CacheKey) {}
    fn part(_: impl KeyPart) {}
    key(Misspelled(1));
    key(Second(String::new()));
    key(NoTemplate);
    part(Pair(1, 2));
    part(Shape::Point);
}
