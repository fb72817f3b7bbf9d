//! Splits long text into pages, since Pi gives the model a tool's whole result however long it is.

use shared::Problem;

/// About 5,000 tokens.
const PAGE_BYTES: usize = 20_000;

#[derive(Debug)]
pub struct Page {
    /// If there are more pages, the last line says how to get the next.
    pub text: String,
    pub page: usize,
    pub pages: usize,
}

impl Page {
    /// Page `number` of `text`, counting from 1. Pages end at a line's end where there is one near.
    pub fn of(mut text: &str, number: usize) -> Result<Self, Problem> {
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
        let more = if number < count {
            format!("\n[page {number} of {count}; ask for page {} to go on]", number + 1)
        } else {
            String::new()
        };
        Ok(Self { text: format!("{page}{more}"), page: number, pages: count })
    }

    pub fn whole(text: String) -> Self {
        Self { text, page: 1, pages: 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_put_together_are_the_text() {
        let text = format!("{}{}", "潮🌊".repeat(9000), "line\n".repeat(9000));
        let pages = (1..).map_while(|number| Page::of(&text, number).ok());
        let bodies: Vec<String> =
            pages.map(|page| page.text.split("\n[page ").next().unwrap().into()).collect();
        assert!(bodies.len() > 4 && bodies.iter().all(|body| body.len() <= PAGE_BYTES));
        assert_eq!(bodies.concat(), text);
        assert!(Page::of(&text, 0).is_err());
    }
}
