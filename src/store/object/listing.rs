//! Checks each page of a listing before the `object_store` crate parses it.
//!
//! The crate treats any XML that comes with `200 OK` as the last page, so an error document or a
//! proxy's HTML would silently cut the listing short. The crate also fails the whole listing if one
//! key is not valid as its `Path` type.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::path::Path as Key;
use object_store::{Certificate, ClientOptions};
use quick_xml::events::Event;

use crate::sync::lock;

pub(crate) const NOT_A_LISTING: &str = "the object store answered a request for a listing with something else, or with only part of one";

/// Object keys that were removed from listings because the `object_store` crate cannot parse them,
/// such as keys with two slashes in a row.
#[derive(Clone, Debug, Default)]
pub(crate) struct OddKeys(Arc<Mutex<BTreeSet<String>>>);

impl OddKeys {
    pub(crate) fn below(&self, prefix: &Key) -> Vec<String> {
        let prefix = if prefix.is_root() { String::new() } else { format!("{prefix}/") };
        let keys = lock(&self.0);
        keys.iter().filter(|key| key.starts_with(&prefix)).cloned().collect()
    }
}

/// Builds the HTTP client for `object_store`, adding CA certificates and the check of listings.
#[derive(Debug)]
pub(crate) struct Connector {
    pub(crate) certificates: Vec<Certificate>,
    pub(crate) odd_keys: OddKeys,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let certificates = self.certificates.iter().cloned();
        let options = certificates.fold(options.clone(), ClientOptions::with_root_certificate);
        let client = ReqwestConnector::default().connect(&options)?;
        Ok(HttpClient::new(CheckingClient { client, odd_keys: self.odd_keys.clone() }))
    }
}

#[derive(Debug)]
struct CheckingClient {
    client: HttpClient,
    odd_keys: OddKeys,
}

#[async_trait::async_trait]
impl HttpService for CheckingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let is_listing = query.any(|pair| matches!(pair, "list-type=2" | "comp=list"));
        let response = self.client.execute(request).await?;
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let page = Page::check(&body.bytes().await?)
            .ok_or_else(|| HttpError::new_boxed(HttpErrorKind::Decode, NOT_A_LISTING.into()))?;
        lock(&self.odd_keys.0).extend(page.odd_keys);
        Ok(HttpResponse::from_parts(head, page.xml.into()))
    }
}

/// One page of an S3, Google or Azure listing, with the unparsable keys moved to `odd_keys`.
#[derive(Debug, Default, PartialEq)]
struct Page {
    xml: Vec<u8>,
    odd_keys: Vec<String>,
}

/// An object or a prefix in a listing, under any of the three providers' element names.
#[derive(serde::Deserialize)]
struct Entry {
    #[serde(rename = "Key", alias = "Name", alias = "Prefix")]
    key: String,
}

/// The fields in which S3 and Google say whether another page follows.
#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Continuation {
    #[serde(default)]
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

impl Page {
    /// Validates a response and removes unparsable keys. `None` if it is not a complete listing
    /// page.
    fn check(body: &[u8]) -> Option<Self> {
        let Continuation { is_truncated, next_continuation_token } =
            quick_xml::de::from_reader(body).ok()?;
        if is_truncated && next_continuation_token.is_none_or(|token| token.is_empty()) {
            return None;
        }
        let (mut reader, mut page) = (quick_xml::Reader::from_reader(body), Self::default());
        let (mut copied, mut is_listing) = (0, false);
        loop {
            let start = reader.buffer_position() as usize;
            let element = match reader.read_event().ok()? {
                Event::Start(element) => element,
                Event::Empty(element) if !is_listing => element,
                Event::Eof => break,
                _ => continue,
            };
            match element.local_name().as_ref() {
                b"ListBucketResult" | b"EnumerationResults" => is_listing = true,
                _ if !is_listing => return None,
                b"Contents" | b"CommonPrefixes" | b"Blob" | b"BlobPrefix" => {
                    reader.read_to_end(element.name()).ok()?;
                    let end = reader.buffer_position() as usize;
                    let Entry { key } = quick_xml::de::from_reader(body.get(start..end)?).ok()?;
                    if Key::parse(&key).is_err() {
                        page.xml.extend(body.get(copied..start)?);
                        page.odd_keys.push(key);
                        copied = end;
                    }
                }
                _ => {}
            }
        }
        page.xml.extend(body.get(copied..)?);
        is_listing.then_some(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_listing_passes() {
        for (body, is_listing) in [
            ("<?xml version=\"1.0\"?>\n<ListBucketResult xmlns=\"x\"/>", true),
            ("<EnumerationResults><Blobs/><NextMarker/></EnumerationResults>", true),
            ("<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>", false),
            ("<ListBucketResult><Contents><Key>a</Key></Contents>", false),
            ("<Error><Code>InternalError</Code></Error>", false),
            ("<!DOCTYPE html><html><ListBucketResult/></html>", false),
            ("", false),
        ] {
            assert_eq!(Page::check(body.as_bytes()).is_some(), is_listing, "{body}");
        }
    }

    #[test]
    fn an_odd_key_is_taken_out_and_the_rest_is_kept_as_it_is() {
        let page = |odd: &str| {
            format!(
                "<EnumerationResults><Blobs>{odd}<Blob><Name>a/b&amp;</Name></Blob></Blobs></EnumerationResults>"
            )
        };
        let found = Page::check(page("<Blob><Name>a//b</Name></Blob>").as_bytes());
        assert_eq!(found, Some(Page { xml: page("").into(), odd_keys: vec!["a//b".into()] }));
    }
}
