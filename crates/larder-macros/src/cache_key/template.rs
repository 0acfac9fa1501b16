//! Reads the template of a key. Its text around the placeholders names guards.

/// A template taken apart.
#[derive(Debug, PartialEq)]
pub(super) struct Template {
    /// Each placeholder is `{}`. Literal braces stay doubled, so they never look like one.
    pub blanked: String,
    pub placeholders: Vec<String>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("the template is empty; name the key, as in \"products:top\"".into());
        }
        let mut blanked = String::new();
        let mut placeholders = Vec::new();
        let mut rest = text;
        while let Some(brace) = rest.find(['{', '}']) {
            blanked.push_str(&rest[..brace]);
            rest = &rest[brace..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                blanked.push_str(&rest[..2]);
                rest = &rest[2..];
                continue;
            }
            let opened = rest.strip_prefix('{').ok_or("unmatched `}`; write `}}` for a brace")?;
            let (inside, after) = opened
                .split_once('}')
                .filter(|(inside, _)| !inside.contains('{'))
                .ok_or("unclosed `{`; close the placeholder, or write `{{` for a brace")?;
            placeholders.push(placeholder(inside)?);
            blanked.push_str("{}");
            rest = after;
        }
        blanked.push_str(rest);
        Ok(Self { blanked, placeholders })
    }
}

fn placeholder(inside: &str) -> Result<String, String> {
    let name = inside.split(':').next().unwrap_or_default().trim().trim_start_matches("r#");
    if name.is_empty() {
        Err("a placeholder names its argument, as in `{id}`".into())
    } else if inside.contains(':') {
        Err(format!("a placeholder takes no format; write `{{{name}}}`"))
    } else {
        Ok(name.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_braces_never_look_like_a_placeholder() {
        let blanked = ["a{x}", "a{{}}", "a{{{x}}}", "a{{x}}"]
            .map(|text| Template::parse(text).unwrap().blanked);
        assert_eq!(blanked, ["a{}", "a{{}}", "a{{{}}}", "a{{x}}"]);
    }

    #[test]
    fn placeholders_are_listed_in_order() {
        let template = Template::parse("é{ b }:{r#type}{a}").unwrap();
        assert_eq!(template.placeholders, ["b", "type", "a"]);
        assert_eq!(template.blanked, "é{}:{}{}");
    }

    #[test]
    fn malformed_templates_are_refused() {
        for text in ["", " ", "{", "}", "{}", "{a", "{a{b}", "{a}}", "{a:?}", "{:x}"] {
            assert!(Template::parse(text).is_err(), "{text}");
        }
    }
}
