//! Shows bytes on a terminal without letting them command it.

use std::fmt::{self, Write};

/// Displays as text, with control characters and bytes that are not UTF-8 written as escapes.
pub(super) struct Escaped<T>(pub(super) T);

impl<T: AsRef<[u8]>> fmt::Display for Escaped<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_ref().utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() {
                    write!(formatter, "{}", character.escape_default())?;
                } else {
                    formatter.write_char(character)?;
                }
            }
            write!(formatter, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_any_script_is_left_alone() {
        let text = r#"{"naïve": "日本語 \"quoted\""}"#;
        assert_eq!(Escaped(text).to_string(), text);
    }

    #[test]
    fn control_characters_and_stray_bytes_become_escapes() {
        let shown = Escaped(b"\x1b[2J\r\n\xc2\x9b\xff").to_string();
        assert_eq!(shown, r"\u{1b}[2J\r\n\u{9b}\xff");
    }
}
