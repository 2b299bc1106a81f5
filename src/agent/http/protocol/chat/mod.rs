//! OpenAI's Chat Completions API, with the extensions of the providers that implement it.

mod request;
mod response;

pub(super) use self::request::encode_request;
pub(super) use self::response::{assign_missing_call_ids, decode_response};
