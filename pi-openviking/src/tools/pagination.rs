//! Splits long text into pages, since Pi gives the model a tool's whole result however long it is.

use shared::Problem;

/// About 5,000 tokens.
const PAGE_BYTES: usize = 20_000;

/// Page `number` of `text`, counting from 1, and how many pages there are. Pages end at a line's end where there
/// is one near. If there are more, the last line says how to get the next.
pub fn page(mut text: &str, number: usize) -> Result<(String, usize), Problem> {
    let mut pages = Vec::new();
    while text.len() > PAGE_BYTES {
        let limit = text.floor_char_boundary(PAGE_BYTES);
        let end = text[..limit].rfind('\n').filter(|&at| at > PAGE_BYTES / 2).map_or(limit, |at| at + 1);
        pages.push(&text[..end]);
        text = &text[end..];
    }
    pages.push(text);
    let count = pages.len();
    let page = number.checked_sub(1).and_then(|index| pages.get(index)).ok_or_else(|| {
        Problem::new("invalidInput", format!("there is no page {number}"))
            .hint(format!("give one from 1 to {count}"))
    })?;
    let more = format!("\n[page {number} of {count}; ask for page {} to go on]", number + 1);
    Ok((format!("{page}{}", if number < count { &more } else { "" }), count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_put_together_are_the_text() {
        let text = format!("{}{}", "潮🌊".repeat(9000), "line\n".repeat(9000));
        let pages = (1..).map_while(|number| page(&text, number).ok());
        let bodies: Vec<String> =
            pages.map(|(text, _)| text.split("\n[page ").next().unwrap().into()).collect();
        assert!(bodies.len() > 4 && bodies.iter().all(|body| body.len() <= PAGE_BYTES));
        assert_eq!(bodies.concat(), text);
        assert!(page(&text, 0).is_err());
    }
}
