//! The size formulas in kernel maps.

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Deserialize;

const MAX_LENGTH: usize = 200;

/// Whole numbers and symbols with `+`, `*`, brackets, and a `/` that rounds up.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Formula {
    Number(usize),
    Symbol(String),
    Apply(char, Box<[Formula; 2]>),
}

impl Formula {
    pub fn evaluate(&self, symbol: &dyn Fn(&str) -> Option<usize>) -> Result<usize> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Symbol(name) => symbol(name).with_context(|| format!("unknown symbol {name:?}")),
            Self::Apply(operator, operands) => {
                let (left, right) = (operands[0].evaluate(symbol)?, operands[1].evaluate(symbol)?);
                match operator {
                    '+' => left.checked_add(right),
                    '*' => left.checked_mul(right),
                    _ => (right != 0).then(|| left.div_ceil(right)),
                }
                .filter(|&size| size < 1 << 48)
                .context("a size is too large or divides by zero")
            }
        }
    }
}

impl TryFrom<String> for Formula {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        ensure!(text.len() <= MAX_LENGTH, "a formula is at most {MAX_LENGTH} characters");
        let mut rest = text.as_str();
        let formula = chain(&mut rest, &["+", "*/"])?;
        ensure!(rest.trim().is_empty(), "unexpected {rest:?} in a formula");
        Ok(formula)
    }
}

fn eat(rest: &mut &str, any_of: &str) -> Option<char> {
    *rest = rest.trim_start();
    let next = rest.chars().next().filter(|next| any_of.contains(*next))?;
    *rest = &rest[1..];
    Some(next)
}

/// `levels` are the operators that may still appear, loosest first.
fn chain(rest: &mut &str, levels: &[&str]) -> Result<Formula> {
    let Some((operators, tighter)) = levels.split_first() else { return atom(rest) };
    let mut left = chain(rest, tighter)?;
    while let Some(operator) = eat(rest, operators) {
        left = Formula::Apply(operator, Box::new([left, chain(rest, tighter)?]));
    }
    Ok(left)
}

fn atom(rest: &mut &str) -> Result<Formula> {
    if eat(rest, "(").is_some() {
        let inner = chain(rest, &["+", "*/"])?;
        eat(rest, ")").context("a bracket is not closed")?;
        return Ok(inner);
    }
    let (word, after) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()));
    *rest = after;
    match word.chars().next() {
        Some('0'..='9') => Ok(Formula::Number(word.parse()?)),
        Some(_) => Ok(Formula::Symbol(word.to_owned())),
        None => bail!("a formula needs a number or a symbol before {after:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Result<usize> {
        Formula::try_from(text.to_owned())?.evaluate(&|name| (name == "rows").then_some(10))
    }

    #[test]
    fn follows_precedence_and_rounds_division_up() {
        assert_eq!(value("2 + 3 * rows").unwrap(), 32);
        assert_eq!(value(" ( 2 + 3 ) * rows ").unwrap(), 50);
        assert_eq!(value("rows / 4 * 4").unwrap(), 12);
    }

    #[test]
    fn refuses_what_has_no_value() {
        for text in ["", "1 +", "(1", "1)", "1 - 1", "1 / 0", "columns", "4x", "é", "99999999999 * 99999999999"] {
            assert!(value(text).is_err(), "{text:?}");
        }
    }
}
