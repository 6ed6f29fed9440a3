//! Takes the Huffman coding out of a field section. h3 decodes it bit by bit, which is a fifth of a request's cost.

use bytes::BufMut;

/// RFC 7541's code is canonical, so the symbols of each length define it. The last code, EOS, is left out.
const SYMBOLS: &[(u32, &[u8])] = &[
    (5, b"012aceiost"),
    (6, b" %-./3456789=A_bdfghlmnpru"),
    (7, b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"),
    (8, b"&*,;XZ"),
    (10, b"!\"()?"),
    (11, b"'+|"),
    (12, b"#>"),
    (13, b"\x00$@[]~"),
    (14, b"^}"),
    (15, b"<`{"),
    (19, b"\\\xc3\xd0"),
    (20, b"\x80\x82\x83\xa2\xb8\xc2\xe0\xe2"),
    (21, b"\x99\xa1\xa7\xac\xb0\xb1\xb3\xd1\xd8\xd9\xe3\xe5\xe6"),
    (22, b"\x81\x84\x85\x86\x88\x92\x9a\x9c\xa0\xa3\xa4\xa9\xaa\xad\xb2\xb5\xb9\xba\xbb\xbd\xbe\xc4\xc6\xe4"),
    (22, b"\xe8\xe9"),
    (23, b"\x01\x87\x89\x8a\x8b\x8c\x8d\x8f\x93\x95\x96\x97\x98\x9b\x9d\x9e\xa5\xa6\xa8\xae\xaf\xb4\xb6\xb7"),
    (23, b"\xbc\xbf\xc5\xe7\xef"),
    (24, b"\x09\x8e\x90\x91\x94\x9f\xab\xce\xd7\xe1\xec\xed"),
    (25, b"\xc7\xcf\xea\xeb"),
    (26, b"\xc0\xc1\xc8\xc9\xca\xcd\xd2\xd5\xda\xdb\xee\xf0\xf2\xf3\xff"),
    (27, b"\xcb\xcc\xd3\xd4\xd6\xdd\xde\xdf\xf1\xf4\xf5\xf6\xf7\xf8\xfa\xfb\xfc\xfd\xfe"),
    (28, b"\x02\x03\x04\x05\x06\x07\x08\x0b\x0c\x0e\x0f\x10\x11\x12\x13\x14\x15\x17\x18\x19\x1a\x1b\x1c\x1d"),
    (28, b"\x1e\x1f\x7f\xdc\xf9"),
    (30, b"\x0a\x0d\x16"),
];

/// The symbol and its length, by the next eight bits. A longer code has the length 0.
const SHORT: [(u8, u32); 256] = {
    let (mut table, mut bits) = ([(0, 0); 256], 0);
    while bits < table.len() {
        if let Some((symbol, length @ ..=8)) = search((bits as u64) << 56) {
            table[bits] = (symbol, length);
        }
        bits += 1;
    }
    table
};

/// Appends the same fields with plain strings. `None` for a section that is malformed or uses the dynamic table.
pub fn expand(mut section: &[u8], output: &mut Vec<u8>) -> Option<()> {
    let input = &mut section;
    copy_integer(input, 8, output)?;
    copy_integer(input, 7, output)?;
    let mut text = Vec::with_capacity(2 * input.len());
    while let Some(first) = input.first() {
        match first.leading_zeros() {
            0 => {
                copy_integer(input, 6, output)?;
                continue;
            }
            1 => copy_integer(input, 4, output)?,
            2 => copy_string(input, 3, &mut text, output)?,
            _ => return None,
        }
        copy_string(input, 7, &mut text, output)?;
    }
    Some(())
}

/// `bits` of its first byte belong to it.
fn integer(input: &mut &[u8], bits: u32) -> Option<usize> {
    let most = (1 << bits) - 1;
    let mut value = usize::from(*input.split_off_first()?) & most;
    if value < most {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *input.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn copy_integer(input: &mut &[u8], bits: u32, output: &mut Vec<u8>) -> Option<()> {
    let before = *input;
    integer(input, bits)?;
    output.extend_from_slice(&before[..before.len() - input.len()]);
    Some(())
}

/// The bit above its length says whether it is coded. `text` is only a buffer.
fn copy_string(input: &mut &[u8], bits: u32, text: &mut Vec<u8>, output: &mut Vec<u8>) -> Option<()> {
    let (first, coded, most): (u8, u8, u8) = (*input.first()?, 1 << bits, (1 << bits) - 1);
    let length = integer(input, bits)?;
    let mut string = input.split_off(..length)?;
    if first & coded != 0 {
        text.clear();
        decode(string, text)?;
        string = text;
    }
    output.put_u8(first & !(coded | most) | string.len().min(most.into()) as u8);
    if let Some(mut rest) = string.len().checked_sub(most.into()) {
        while rest >= 0x80 {
            output.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        output.put_u8(rest as u8);
    }
    output.extend_from_slice(string);
    Some(())
}

fn decode(mut coded: &[u8], text: &mut Vec<u8>) -> Option<()> {
    // The next `count` bits, from the top.
    let (mut bits, mut count) = (0u64, 0u32);
    loop {
        if count < 32 {
            while count <= 56
                && let Some(byte) = coded.split_off_first()
            {
                bits |= u64::from(*byte) << (56 - count);
                count += 8;
            }
            // Up to seven ones pad the last byte.
            if count < 8 && bits.leading_ones() == count {
                return Some(());
            }
        }
        let (symbol, length) = match SHORT[(bits >> 56) as usize] {
            (_, 0) => search(bits)?,
            short => short,
        };
        (bits, count) = (bits << length, count.checked_sub(length)?);
        text.push(symbol);
    }
}

/// The symbol at the top of `bits`, and its length.
const fn search(bits: u64) -> Option<(u8, u32)> {
    let (mut row, mut first) = (0, 0u64);
    while row < SYMBOLS.len() {
        let (length, symbols) = SYMBOLS[row];
        let position = ((bits - first) >> (64 - length)) as usize;
        if position < symbols.len() {
            return Some((symbols[position], length));
        }
        first += (symbols.len() as u64) << (64 - length);
        row += 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `www.example.com`, from RFC 7541.
    const CODED: &[u8] = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";

    fn expanded(parts: &[&[u8]]) -> Option<Vec<u8>> {
        let mut output = Vec::new();
        expand(&parts.concat(), &mut output).map(|()| output)
    }

    #[test]
    fn names_and_values_become_plain_and_the_rest_stays() {
        let section = expanded(&[b"\0\0\xd1\x50\x8c", CODED, b"\x3f\x05", CODED, b"\x01a"]);
        assert_eq!(section.unwrap(), b"\0\0\xd1\x50\x0fwww.example.com\x37\x08www.example.com\x01a");
    }

    #[test]
    fn bad_padding_eos_a_short_string_and_the_dynamic_table_are_left_to_h3() {
        for rest in
            [&b"\x50\x81\x00"[..], b"\x50\x82\x07\xff", b"\x50\x84\xff\xff\xff\xff", b"\x50\x02a", b"\x10"]
        {
            assert_eq!(expanded(&[b"\0\0", rest]), None, "{rest:?}");
        }
    }
}
