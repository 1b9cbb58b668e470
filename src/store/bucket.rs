//! Lists buckets in S3, Google Cloud Storage and Azure Blob Storage. Nothing here writes.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::object::environment::{Environment, is_host_label};
use super::object::listing::{Connector, OddKeys};
use super::object::reader::{LastPiece, Object};
use super::object::task::Task;
use futures_util::{StreamExt, TryStreamExt};
use object_store::Error::{NotFound, PermissionDenied};
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, aws, azure, gcp};

use super::container::Container;
use super::file::{Home, StoredFile};
use super::object::failure;
use crate::error::{Error, ErrorKind, Result, StoreFailure};
use crate::sync::lock;

/// HTTP client settings. Plain HTTP is allowed, because it is used only if the user's endpoint says
/// `http://`. A transfer may take an hour, but may not stall for more than 30 seconds.
const SETTINGS: [(ClientConfigKey, &str); 3] = [
    (ClientConfigKey::AllowHttp, "true"),
    (ClientConfigKey::Timeout, "1h"),
    (ClientConfigKey::ReadTimeout, "30s"),
];

/// The buckets opened so far, by URL. They are cached so that their connections and access tokens
/// are reused.
static BUCKETS: Mutex<BTreeMap<String, Bucket>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub(crate) struct Bucket {
    url: Arc<str>,
    store: Arc<dyn ObjectStore>,
    odd_keys: OddKeys,
    /// The last range fetched. Listing a tar archive reopens the object many times at nearby
    /// offsets, and this cache saves a request for each.
    last_piece: LastPiece,
}

fn connect(
    scheme: &str,
    url: &str,
    odd_keys: OddKeys,
) -> Result<Arc<dyn ObjectStore>, StoreFailure> {
    let environment = Environment::of_process();
    let connector = Connector { certificates: environment.certificates()?, odd_keys };
    macro_rules! build {
        ($Builder:ty, $client_key:path, $prefix:literal) => {{
            let mut builder = <$Builder>::from_env().with_url(url).with_http_connector(connector);
            for setting in environment.settings($prefix) {
                if let Ok(key) = setting.key.parse() {
                    setting.check()?;
                    builder = builder.with_config(key, setting.value);
                }
            }
            for (key, value) in SETTINGS {
                builder = builder.with_config($client_key(key), value);
            }
            Arc::new(builder.build().map_err(|error| failure::explain(&error))?)
        }};
    }
    Ok(match scheme {
        "gs" => build!(gcp::GoogleCloudStorageBuilder, gcp::GoogleConfigKey::Client, "GOOGLE_"),
        "az" => build!(azure::MicrosoftAzureBuilder, azure::AzureConfigKey::Client, "AZURE_"),
        _ => build!(aws::AmazonS3Builder, aws::AmazonS3ConfigKey::Client, "AWS_"),
    })
}

fn parse(key: &str) -> io::Result<Key> {
    let parts = Vec::from_iter(key.split(std::path::is_separator).filter(|part| !part.is_empty()));
    Key::parse(parts.join("/")).map_err(|error| io::Error::other(failure::explain(&error.into())))
}

impl Bucket {
    /// Opens a bucket with the credentials and endpoint in the provider's environment variables.
    pub(crate) fn open(scheme: &str, name: &str) -> Result<Self> {
        if !is_host_label(name) {
            let message = "a bucket's name has only letters, digits, dots, hyphens and underscores";
            return Err(io::Error::other(StoreFailure::new(message)).into());
        }
        let url = format!("{scheme}://{name}");
        let mut buckets = lock(&BUCKETS);
        if let Some(bucket) = buckets.get(&url) {
            return Ok(bucket.clone());
        }
        let odd_keys = OddKeys::default();
        let store = connect(scheme, &url, odd_keys.clone()).map_err(io::Error::other)?;
        let bucket = Self { url: url.as_str().into(), store, odd_keys, last_piece: Arc::default() };
        buckets.insert(url, bucket.clone());
        Ok(bucket)
    }

    /// Runs one request for `key`, and blocks until the answer arrives.
    fn ask<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        key: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Key) -> F,
    ) -> Result<T> {
        Ok(Task::start(request(Arc::clone(&self.store), parse(key)?))
            .wait()
            .map_err(io::Error::other)?)
    }

    fn path_of(&self, key: &Key) -> PathBuf {
        format!("{}/{key}", self.url).into()
    }

    fn stored(&self, meta: ObjectMeta) -> StoredFile {
        let path = self.path_of(&meta.location);
        let is_in_pg_wal = path.parent().is_some_and(|directory| directory.ends_with("pg_wal"));
        let home = if is_in_pg_wal { Home::COPIED_PG_WAL } else { Home::Archive };
        let file = StoredFile::listed(&path, meta.size, Some(meta.last_modified.into()), home);
        let (store, last_piece) = (Arc::clone(&self.store), Arc::clone(&self.last_piece));
        let object = Object { store, last_piece, path: Arc::clone(&file.label), meta };
        StoredFile { container: Container::Object(Arc::new(object)), ..file }
    }

    /// The object with this key, or `None` if the key is a prefix of other objects. Fails if the
    /// key is neither.
    pub(crate) fn find(&self, key: &str) -> Result<Option<StoredFile>> {
        // Credentials may permit listing a prefix but not a HEAD request, or the reverse, so a
        // denied listing is not yet an error.
        let listing = match self.has_prefix(key) {
            Ok(true) => return Ok(None),
            Err(error) if !error.message().starts_with(failure::DENIED) => return Err(error),
            listing => listing,
        };
        match self.object(key) {
            Ok(Some(object)) => Ok(Some(object)),
            object => {
                listing.and(object)?;
                let nothing =
                    StoreFailure::new("the object store has no object with this name or prefix");
                Err(io::Error::other(nothing).into())
            }
        }
    }

    pub(crate) fn object(&self, key: &str) -> Result<Option<StoredFile>> {
        let meta = self.ask(key, |store, key| async move {
            if key.is_root() {
                return Ok(None);
            }
            match store.head(&key).await {
                Err(NotFound { .. }) => Ok(None),
                found => found.map(Some),
            }
        })?;
        Ok(meta.map(|meta| self.stored(meta)))
    }

    /// The object at `key`, whose absence is a failure of the store, as it is once it has been listed.
    pub(crate) fn existing_object(&self, key: &str) -> Result<StoredFile> {
        let meta = self.ask(key, |store, key| async move {
            match store.head(&key).await {
                // The answer to HEAD has no body, so only a GET tells the cause.
                Err(NotFound { .. } | PermissionDenied { .. }) => {
                    store.get(&key).await.map(|it| it.meta)
                }
                found => found,
            }
        })?;
        Ok(self.stored(meta))
    }

    pub(crate) fn has_prefix(&self, key: &str) -> Result<bool> {
        let has_object = self.ask(key, |store, key| async move {
            Ok(store.list(Some(&key)).next().await.transpose()?.is_some())
        })?;
        Ok(has_object || !self.odd_keys.below(&parse(key)?).is_empty())
    }

    /// Lists one level below the prefix `key`. Returns the objects' URLs, and then the URLs of the
    /// sub-prefixes, which stand for subdirectories.
    pub(crate) fn entries(&self, key: &str) -> Result<[Vec<PathBuf>; 2]> {
        let list =
            self.ask(key, |store, key| async move { store.list_with_delimiter(Some(&key)).await })?;
        Ok([
            list.objects.iter().map(|meta| self.path_of(&meta.location)).collect(),
            list.common_prefixes.iter().map(|key| self.path_of(key)).collect(),
        ])
    }

    /// Lists every object below a prefix. An object whose key the `object_store` crate cannot
    /// request is included, with that error in its `head`.
    pub(crate) fn objects_below(&self, key: &str) -> Result<Vec<StoredFile>> {
        let list: Vec<_> = self.ask(key, |store, key| store.list(Some(&key)).try_collect())?;
        let unreadable = |key: String| {
            let path = PathBuf::from(format!("{}/{key}", self.url));
            let message = "its key has an empty part, a `.` or `..`, or a control character, so walstat cannot fetch it";
            let cause = Error::new(ErrorKind::Unsupported, message).in_file(&path);
            StoredFile {
                head: Some(Err(cause)),
                ..StoredFile::listed(&path, 0, None, Home::Archive)
            }
        };
        let odd = self.odd_keys.below(&parse(key)?).into_iter().map(unreadable);
        Ok(list.into_iter().map(|meta| self.stored(meta)).chain(odd).collect())
    }
}
