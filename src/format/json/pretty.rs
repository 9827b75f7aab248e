//! Indenting the writer's compact JSON, which keeps layout out of its inner loop.

/// Appends `compact` with two spaces a level, starting `level` levels in.
pub fn indent(compact: &[u8], mut level: usize, out: &mut Vec<u8>) {
    let new_line = |level: usize, out: &mut Vec<u8>| {
        out.push(b'\n');
        out.resize(out.len() + 2 * level, b' ');
    };
    let mut at = 0;
    while let Some(&byte) = compact.get(at) {
        let mut end = at + 1;
        match byte {
            b'"' => end = string_end(compact, end),
            b'{' | b'[' if matches!(compact.get(end), Some(b'}' | b']')) => end += 1,
            b'}' | b']' => {
                level -= 1;
                new_line(level, out);
            }
            _ => {}
        }
        out.extend_from_slice(&compact[at..end]);
        match &compact[at..end] {
            b"{" | b"[" => {
                level += 1;
                new_line(level, out);
            }
            b"," => new_line(level, out),
            b":" => out.push(b' '),
            _ => {}
        }
        at = end;
    }
}

fn string_end(text: &[u8], mut at: usize) -> usize {
    while let Some(length) = memchr::memchr2(b'"', b'\\', &text[at..]) {
        at += length + 1;
        if text[at - 1] == b'"' {
            break;
        }
        at += 1;
    }
    at
}
