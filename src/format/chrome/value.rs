//! Decodes the text of one JSON value.

use std::borrow::Cow;

use serde_json::Value;

use super::scan::{Mode, Scanner, Stop, Within};
use crate::format::limits;
use crate::trace::Nanos;

/// Producers quote numbers freely.
#[inline]
fn unquoted(raw: &[u8]) -> &[u8] {
    match raw {
        [b'"', inside @ .., b'"'] => inside,
        _ => raw,
    }
}

/// One bad escape shows that the producer escapes nothing, so `C:\work\net.py` keeps its `\n` too.
pub fn text(raw: &[u8]) -> Cow<'_, str> {
    let literal = String::from_utf8_lossy(unquoted(raw));
    if !literal.contains('\\') {
        return literal;
    }
    serde_json::from_str(&format!("\"{literal}\"")).map_or(literal, Cow::Owned)
}

/// Also takes `7.0`, which is what a data frame makes of a column with gaps.
pub fn integer(raw: &[u8]) -> Option<i64> {
    let digits = str::from_utf8(unquoted(raw)).ok()?;
    digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
}

pub fn finite(raw: &[u8]) -> Option<f64> {
    str::from_utf8(unquoted(raw)).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Microseconds, to the nearest nanosecond. An f64 would lose the decimals of a Unix time.
#[inline]
pub fn time(raw: &[u8]) -> Option<Nanos> {
    let nanos = match *raw {
        [ref whole @ .., b'.', a, b, c] if whole.len() <= 16 => digits(whole).zip(digits(&[a, b, c])),
        _ if (1..=16).contains(&raw.len()) => digits(raw).zip(Some(0)),
        _ => None,
    };
    let nanos = match nanos {
        Some((micros, nanos)) => i64::try_from(micros * 1000 + nanos).ok()?,
        None => any_decimal(str::from_utf8(unquoted(raw)).ok()?)?,
    };
    (nanos.abs() <= limits::TIME.0).then_some(Nanos(nanos))
}

/// At most 19 of them.
#[inline(always)]
fn digits(text: &[u8]) -> Option<u64> {
    text.iter().try_fold(0, |total, byte| byte.is_ascii_digit().then(|| total * 10 + u64::from(byte - b'0')))
}

fn any_decimal(micros: &str) -> Option<i64> {
    let (sign, unsigned) = micros.strip_prefix('-').map_or((1, micros), |rest| (-1, rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let written = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !written.clone().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let Ok(kept) = usize::try_from(whole.len() as i64 + 3 + i64::from(exponent.parse::<i8>().ok()?)) else {
        return Some(0);
    };
    let mut padded = written.map(|byte| i64::from(byte - b'0')).chain(std::iter::repeat(0));
    let nanos = padded.by_ref().take(kept).try_fold(0i64, |total, digit| total.checked_mul(10)?.checked_add(digit))?;
    Some(sign * nanos.checked_add(i64::from(padded.next()? >= 5))?)
}

/// An object or array that the scanner accepted in this mode, as JSON that any parser accepts.
pub fn repaired(raw: &[u8], mode: Mode) -> Vec<u8> {
    let mut out = Vec::with_capacity(raw.len());
    if rewrite(&mut Scanner::new(raw, 0, mode), Within::Object, &mut out).is_ok() { out } else { b"{}".to_vec() }
}

fn rewrite(scanner: &mut Scanner<'_>, within: Within, out: &mut Vec<u8>) -> Result<(), Stop> {
    let quote = |raw: &[u8], out: &mut Vec<u8>| out.extend(Value::from(text(raw)).to_string().bytes());
    let opener = scanner.peek()?;
    let (closer, inside) = match opener {
        b'{' => (b'}', Within::Object),
        b'[' => (b']', Within::Array),
        _ => {
            match scanner.value(within, 0)? {
                [] => out.extend(b"null"),
                raw if opener != b'"' && serde_json::from_slice::<Value>(raw).is_ok() => out.extend(raw),
                raw => quote(raw, out),
            }
            return Ok(());
        }
    };
    scanner.at += 1;
    out.push(opener);
    let mut first = true;
    while scanner.has_item(first, closer)? {
        if !std::mem::take(&mut first) {
            out.push(b',');
        }
        if inside == Within::Object {
            quote(scanner.key()?, out);
            out.push(b':');
        }
        rewrite(scanner, inside, out)?;
    }
    out.push(closer);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_every_nanosecond() {
        for (raw, nanos) in [
            ("1712000000000000.130", Some(1_712_000_000_000_000_130)),
            ("\"1712000000000000.24\"", Some(1_712_000_000_000_000_240)),
            ("1.7120000000000001e+15", Some(1_712_000_000_000_000_100)),
            ("5", Some(5000)),
            ("0.0005", Some(1)),
            ("0.00049", Some(0)),
            ("1e-9", Some(0)),
            ("-2.5", Some(-2500)),
            ("9999999999999999.999", None),
            ("18446744073709551615", None),
            ("1e400", None),
            ("nan", None),
            ("", None),
        ] {
            assert_eq!(time(raw.as_bytes()), nanos.map(Nanos), "{raw}");
        }
    }

    #[test]
    fn repair_gives_strict_json() {
        let raw = b"{, \"path\": \"C:\\work\\net.py\", \"rate\": -nan, \"none\": , \"list\": [1.50, \"a\x01\\n\",],}";
        let strict = r#"{"path":"C:\\work\\net.py","rate":"-nan","none":null,"list":[1.50,"a\u0001\\n"]}"#;
        assert_eq!(String::from_utf8(repaired(raw, Mode::Plain)).unwrap(), strict);
    }
}
