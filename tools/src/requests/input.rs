//! A file or standard input as lines: unpacked, in UTF-8, with any line ending, and of a bounded length.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::Progress;

const MAX_LINE: usize = 1 << 20;

type Stream = Box<dyn Read>;
/// A line's number from 1, and its text unless it is too long.
type Numbered<'a> = (u64, Option<&'a [u8]>);

pub struct Lines {
    reader: BufReader<Stream>,
    line: Vec<u8>,
    number: u64,
    /// A line feed that comes next belongs to the last line.
    after_return: bool,
}

/// Counts the bytes as stored, since only their total is known.
struct Counted(Stream, Progress);

pub fn open(path: &Path) -> io::Result<Lines> {
    let (stream, size): (Stream, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    let stream = decoded(Box::new(Counted(stream, Progress::new("Reading", size))), true)?;
    Ok(Lines {
        reader: BufReader::with_capacity(64 << 10, stream),
        line: Vec::new(),
        number: 0,
        after_return: false,
    })
}

impl Lines {
    pub fn next(&mut self) -> io::Result<Option<Numbered<'_>>> {
        self.line.clear();
        loop {
            let buffer = self.reader.fill_buf()?;
            let Some(&first) = buffer.first() else {
                if self.line.is_empty() {
                    return Ok(None);
                }
                break;
            };
            if std::mem::take(&mut self.after_return) && first == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let text = &buffer[..end.unwrap_or(buffer.len())];
            if self.line.len() <= MAX_LINE {
                self.line.extend_from_slice(text);
            }
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            let used = text.len() + usize::from(end.is_some());
            self.reader.consume(used);
            if end.is_some() {
                break;
            }
        }
        self.number += 1;
        Ok(Some((self.number, (self.line.len() <= MAX_LINE).then_some(&self.line))))
    }
}

fn decoded(mut stream: Stream, may_unpack: bool) -> io::Result<Stream> {
    let mut start = Vec::new();
    stream.by_ref().take(4).read_to_end(&mut start)?;
    let whole = Cursor::new(start.clone()).chain(stream);
    match start[..] {
        [0x1f, 0x8b, ..] if may_unpack => decoded(Box::new(Unpacked(MultiGzDecoder::new(whole))), false),
        [0x1f, 0x8b, ..]
        | [b'P', b'K', 3, 4]
        | [0x28, 0xb5, 0x2f, 0xfd]
        | [0xfd, b'7', b'z', b'X']
        | [b'B', b'Z', b'h', _] => {
            Err(io::Error::other("it is packed, and not just with gzip. Fix: unpack it into `--requests -`"))
        }
        [1..=255, 0, _, 0] | [0, 1..=255, 0, _] | [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
            Err(io::Error::other("it is UTF-16 without a byte-order mark, or UTF-32. Fix: save it as UTF-8"))
        }
        // A log may hold any bytes, and a replacement character would make another request of them.
        _ => Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(whole))),
    }
}

/// Says what a decoder's errors mean.
struct Unpacked<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::other(format!("its gzip data is damaged or cut short ({error}). Fix: copy it again"))
        })
    }
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.advance(*count as u64))
    }
}
