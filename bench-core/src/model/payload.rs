//! Data of the user's choice, which a case sends in place of putget's own pattern.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::units::format_size;

/// Words that repeat to fill each message. A word's lowest byte comes first, as in perftest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u32>")]
pub struct Payload(Vec<u32>);

impl Payload {
    pub const MAX_WORDS: usize = 16_384;

    pub fn bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }
}

impl TryFrom<Vec<u32>> for Payload {
    type Error = String;

    fn try_from(words: Vec<u32>) -> Result<Self, String> {
        match words.len() {
            1..=Self::MAX_WORDS => Ok(Self(words)),
            count => Err(format!("a payload has 1 to {} words, not {count}", Self::MAX_WORDS)),
        }
    }
}

/// Reads words such as `0xdeadbeef`, with commas or white space between them.
impl std::str::FromStr for Payload {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |(index, word): (usize, &str)| {
            let digits = word.strip_prefix("0x").or(word.strip_prefix("0X"));
            let digits = digits.filter(|digits| digits.len() == 8 && !digits.starts_with('+'));
            digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()).ok_or_else(|| {
                let (number, word) = (index + 1, word.escape_debug().to_string());
                format!("word {number} is `{word:.20}`; write 0x and eight hexadecimal digits")
            })
        };
        let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|w| !w.is_empty());
        words.enumerate().map(read).collect::<Result<Vec<_>, _>>()?.try_into()
    }
}

/// This is the spelling in a case's id: a single word itself, or else the length and a CRC-32.
impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let [word] = self.0[..] {
            return write!(f, "{word:#010x}");
        }
        let mut crc = flate2::Crc::new();
        crc.update(&self.bytes());
        write!(f, "{}-{:08x}", format_size(crc.amount().into()), crc.sum())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_bytes_and_the_name_are_stable() {
        let payload: Payload = "0x34333231,0X38373635,\r\n".parse().unwrap();
        assert_eq!(
            (payload.bytes(), payload.to_string()),
            (b"12345678".into(), "8B-9ae0daaf".into())
        );
        assert_eq!("0x000000aB".parse::<Payload>().unwrap().to_string(), "0x000000ab");
    }

    #[test]
    fn a_mistake_is_named() {
        let long = "0x00000000 ".repeat(Payload::MAX_WORDS + 1);
        for (text, message) in
            [("", "not 0"), ("0x00000000,0xff", "word 2 is `0xff`"), (&long, "not 16385")]
        {
            assert!(text.parse::<Payload>().unwrap_err().contains(message), "{message}");
        }
        assert!(serde_json::from_str::<Payload>("[]").is_err());
    }

    proptest! {
        #[test]
        fn any_words_are_read_back(words in vec(any::<u32>(), 1..20), between in ",|, |\n|,\r\n|\t") {
            let text = Vec::from_iter(words.iter().map(|word| format!("{word:#010x}")));
            prop_assert_eq!(text.join(&between).parse(), Ok(Payload(words)));
        }
    }
}
