use larder::Cached;
use sqlx::FromRow;

#[derive(FromRow, Cached)]
#[cache(table = "users")]
#[cache(has_one(post = PostByUserId))]
#[cache(has_many(posts = PostBySlug))]
#[cache(has_many(drafts = PostByUserId, key(id)))]
#[cache(many_to_many(tags = User))]
#[cache(many_to_many(friends = User, through = PostByUserId, key(friend_id)))]
struct User {
    #[cache(id)]
    id: i64,
}

#[derive(FromRow, Cached)]
#[cache(table = "posts")]
#[cache(belongs_to(User))]
#[cache(belongs_to(author = User))]
#[cache(belongs_to(editor = User, key(usr_id)))]
#[cache(belongs_to(owner = User, key(slug)))]
#[cache(belongs_to(user = User), belongs_to(user = User))]
#[cache(insertable = "NewPost", order_by(date))]
struct Post {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    user_id: i64,
    #[cache(unique)]
    slug: String,
}

#[derive(FromRow, Cached)]
#[cache(table = "teams", local_only, has_many(posts = Post))]
struct Team {
    #[cache(id)]
    id: i64,
    #[cache(write_behind(add))]
    visits: i64,
    #[cache(with)]
    name: String,
}

fn main() {}
