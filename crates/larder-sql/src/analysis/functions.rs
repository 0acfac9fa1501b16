//! The built-in functions whose result depends on their arguments alone.
//!
//! A time zone or a locale may count too, which is taken to be the same on every connection.

use super::clock::is_among;
use crate::tokens::{Dialect, Name};

const EVERYWHERE: &str = "abs acos asin atan atan2 avg ceil ceiling coalesce concat concat_ws cos \
    count cume_dist degrees dense_rank exp first_value floor format json_array json_object lag \
    last_value lead length ln log log10 lower ltrim max min mod nth_value ntile nullif \
    octet_length percent_rank pi pow power radians rank replace round row_number rtrim sign sin \
    sqrt substr substring sum tan trim upper";

/// The catalogue vouches for those that are immutable. These are syntax, or only stable.
const POSTGRES: &str = "age all any array array_to_json array_to_string cube date date_add \
    convert_from convert_to json_to_tsvector jsonb_to_tsvector \
    date_part date_subtract date_trunc extract generate_series greatest grouping json_agg \
    json_arrayagg json_build_array json_build_object json_exists json_object_agg json_objectagg \
    json_query json_value jsonb_agg jsonb_build_array jsonb_build_object jsonb_object_agg least \
    make_timestamptz normalize phraseto_tsquery plainto_tsquery quote_literal quote_nullable rollup \
    row row_to_json some time timestamp timestamptz timezone to_char to_date to_json to_jsonb \
    to_number to_timestamp to_tsquery to_tsvector ts_headline unaccent websearch_to_tsquery";

const MYSQL: &str = "adddate addtime any_value ascii bin bin_to_uuid bit_and bit_count bit_length \
    bit_or bit_xor char char_length character_length conv convert_tz cot crc32 date date_add \
    date_format date_sub datediff day dayname dayofmonth dayofweek dayofyear elt field find_in_set \
    from_base64 from_days from_unixtime greatest group_concat grouping hex hour if ifnull inet6_aton \
    inet6_ntoa inet_aton inet_ntoa insert instr isnull json_arrayagg json_contains \
    json_contains_path json_depth json_extract json_insert json_keys json_length json_merge_patch \
    json_merge_preserve json_objectagg json_overlaps json_query json_quote json_remove json_replace \
    json_search json_set json_type json_unquote json_valid json_value last_day lcase least left \
    locate log2 lpad makedate maketime md5 microsecond mid minute month monthname quarter quote \
    regexp_instr regexp_like regexp_replace regexp_substr repeat reverse right row rpad sec_to_time \
    second sha1 sha2 soundex space st_astext st_contains st_distance st_distance_sphere \
    st_geomfromtext st_within st_x st_y std stddev stddev_pop stddev_samp str_to_date strcmp subdate \
    substring_index subtime time time_format time_to_sec timediff timestamp timestampadd \
    timestampdiff to_base64 to_days truncate ucase unhex unix_timestamp uuid_to_bin var_pop var_samp \
    variance week weekday weekofyear year yearweek";

const SQLITE: &str = "char date datetime glob group_concat hex if ifnull iif instr json \
    json_array_length json_each json_extract json_group_array json_group_object json_insert \
    json_patch json_quote json_remove json_replace json_set json_tree json_type json_valid jsonb \
    jsonb_extract julianday like likelihood likely log2 printf quote strftime string_agg time \
    timediff total trunc typeof unhex unicode unixepoch unlikely zeroblob";

/// Whether the built-in function of this name is known to be. An application's may have the same name.
pub fn is_deterministic(dialect: Dialect, function: &Name) -> bool {
    let (own, may_have_schema) = match dialect {
        Dialect::Postgres => (POSTGRES, true),
        // With a database before it, the name is a stored function's.
        Dialect::MySql => (MYSQL, false),
        Dialect::Sqlite => (SQLITE, false),
    };
    let name = function.name.to_ascii_lowercase();
    (may_have_schema || function.schema.is_none())
        && (is_among(&name, EVERYWHERE) || is_among(&name, own))
}
