//! The formulas that size an image: C expressions on doubles, from a few words that all round exactly.

use anyhow::{Result, bail};

const FUNCTIONS: [(&str, &str); 6] =
    [("floor", "floor"), ("ceil", "ceil"), ("round", "rint"), ("sqrt", "sqrt"), ("min", "fmin"), ("max", "fmax")];
const SIGNS: [&str; 16] = ["<=", ">=", "==", "&&", "||", "<", ">", "+", "-", "*", "/", "(", ")", ",", "?", ":"];

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|next| next.is_ascii_lowercase() || next == '_')
}

/// Keeps a name clear of C's own.
pub(crate) fn variable(name: &str) -> String {
    format!("size_{name}")
}

/// Each word is checked and set apart, so nothing but arithmetic on the `known` names can come of it.
pub(crate) fn to_c(formula: &str, known: &[&str]) -> Result<String> {
    let (mut rest, mut words) = (formula.trim_start(), Vec::new());
    while !rest.is_empty() {
        let is_word = |next: char| next.is_ascii_alphanumeric() || next == '_' || next == '.';
        let sign = SIGNS.into_iter().find(|sign| rest.starts_with(sign));
        let word = sign.unwrap_or(&rest[..rest.find(|next| !is_word(next)).unwrap_or(rest.len())]);
        let function = FUNCTIONS.into_iter().find(|(name, _)| *name == word);
        words.push(match (sign, function, word.parse::<f64>()) {
            (Some(sign), ..) | (_, Some((_, sign)), _) => sign.to_owned(),
            _ if known.contains(&word) => variable(word),
            (.., Ok(number)) if number.is_finite() => format!("{number:?}"),
            _ => bail!("cannot read the formula {formula:?} from {rest:?} on"),
        });
        rest = rest[word.len()..].trim_start();
    }
    Ok(words.join(" "))
}

#[cfg(test)]
mod tests {
    use super::to_c;

    #[test]
    fn only_arithmetic_on_known_names_reaches_the_c() {
        let c = to_c("width>=2 ? round(width/32) : 1.5", &["width"]).unwrap();
        assert_eq!(c, "size_width >= 2.0 ? rint ( size_width / 32.0 ) : 1.5");
        assert_eq!(to_c("1 /* 2 */", &[]).unwrap(), "1.0 / * 2.0 * /");
        for formula in ["height", "exit(1)", "1; 2", "width = 2", "\"", "inf", "é", "1 }"] {
            assert!(to_c(formula, &["width"]).is_err(), "{formula}");
        }
    }
}
