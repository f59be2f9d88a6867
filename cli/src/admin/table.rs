//! Columns for a terminal.

use super::fields::Fields;

/// A heading, and the field that is shown under it.
pub type Column<'a> = (&'a str, &'a str);

pub const TOTALS: [Column; 13] = [
    ("#REQUESTS", "requests"),
    ("#HITS", "hits"),
    ("#REFUSED", "refused"),
    ("#INPUT", "input_tokens"),
    ("#OUTPUT", "output_tokens"),
    ("#SPEND", "spend"),
    ("#SAVED", "saved"),
    ("#CACHED", "cached_tokens"),
    ("#WRITTEN", "cache_write_tokens"),
    ("#REASONING", "reasoning_tokens"),
    ("#FAILED", "failed"),
    ("#ESTIMATED", "estimated_spend"),
    ("#PROMPT-CACHE-SAVED", "prompt_cache_saved"),
];

/// A row for each object.
pub fn table<'a>(columns: &[Column], objects: impl IntoIterator<Item = &'a Fields>) -> String {
    let (headings, names): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
    let row = |object: &Fields| names.iter().map(|name| object.cell(name)).collect();
    align(&headings, objects.into_iter().map(row))
}

/// Lines up rows of text. A heading that begins with `#` is for numbers, which line up on the right.
pub fn align(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let head = headings.iter().map(|text| text.trim_start_matches('#'));
    let mut rows = Vec::from_iter([head.map(String::from).collect()].into_iter().chain(rows));
    let mut widths = vec![0; headings.len()];
    for row in &mut rows {
        for (cell, width) in row.iter_mut().zip(&mut widths) {
            // Users choose names, and must not be able to steer the terminal.
            *cell = cell.replace(char::is_control, "?");
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for ((cell, heading), &width) in row.iter().zip(headings).zip(&widths) {
            line += &match heading.starts_with('#') {
                true => format!("{cell:>width$}  "),
                false => format!("{cell:width$}  "),
            };
        }
        text.extend([line.trim_end(), "\n"]);
    }
    text
}
