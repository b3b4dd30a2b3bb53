//! Text that is to be read at any width.

use maud::{Markup, html};

/// Browsers do not break a line after a slash, and many models have several in their name.
pub fn breakable(text: &str) -> Markup {
    html! { @for piece in text.split_inclusive('/') { (piece) @if piece.ends_with('/') { wbr; } } }
}

/// Our own sentences, which have commands in backticks.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (n, piece) in text.split('`').enumerate() {
            @if n % 2 == 1 { code { (piece) } } @else { (breakable(piece)) }
        }
    }
}
