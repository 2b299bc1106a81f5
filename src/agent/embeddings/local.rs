//! A BERT sentence embedding model that runs on the CPU in flow's process.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config, DTYPE};
use reqwest::Url;
use reqwest::redirect::Policy;
use tokenizers::{Tokenizer, TruncationParams};
use tokio::sync::Mutex;

use crate::http_client::create_client_builder;
use crate::paths::find_xdg_directory;

const CONFIG_FILE: &str = "config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";
const WEIGHTS_FILE: &str = "model.safetensors";
/// The sequence length that the sentence-transformers models were trained on.
const MAX_TOKENS: usize = 256;

const DEFAULT_HUB_URL: &str = "https://huggingface.co";
const MAX_REDIRECTS: usize = 5;
const DOWNLOAD_READ_TIMEOUT: Duration = Duration::from_secs(300);

/// An error from the download, the tokenizer or the model. Callers only display it.
pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

struct Model {
    name: String,
    tokenizer: Tokenizer,
    bert: BertModel,
}

/// The most recently used model. Loading a model takes longer than a search.
static CACHED_MODEL: Mutex<Option<Arc<Model>>> = Mutex::const_new(None);

/// Returns one vector for each of `texts`. `name` is `OWNER/NAME` or an absolute path.
pub(super) async fn embed_texts(name: &str, texts: Vec<String>) -> Result<Vec<Vec<f32>>, BoxError> {
    let model = load_cached_model(name).await?;
    tokio::task::spawn_blocking(move || texts.iter().map(|text| model.embed_text(text)).collect())
        .await?
}

async fn load_cached_model(name: &str) -> Result<Arc<Model>, BoxError> {
    let mut cached_model = CACHED_MODEL.lock().await;
    if let Some(model) = cached_model.as_ref().filter(|model| model.name == name) {
        return Ok(Arc::clone(model));
    }
    let directory = if Path::new(name).is_absolute() {
        PathBuf::from(name)
    } else {
        download_model(name).await?
    };
    let name = name.to_owned();
    let model = tokio::task::spawn_blocking(move || Model::load(name, &directory)).await??;
    Ok(Arc::clone(cached_model.insert(Arc::new(model))))
}

/// Downloads the files of the model `name` that are not in the cache, and returns their directory.
async fn download_model(name: &str) -> Result<PathBuf, BoxError> {
    let cache_directory = find_xdg_directory("XDG_CACHE_HOME", ".cache")
        .ok_or("cannot locate the cache directory: the home directory is unknown")?;
    let directory = cache_directory.join("models").join(name);
    let hub_url = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| DEFAULT_HUB_URL.to_owned());
    let hub_url = hub_url.trim_end_matches('/');
    for file_name in [CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE] {
        if !directory.join(file_name).exists() {
            tracing::debug!(model = name, file_name, "downloading model file");
            let url = Url::parse(&format!("{hub_url}/{name}/resolve/main/{file_name}"))?;
            download_file(url, &directory, file_name).await?;
        }
    }
    Ok(directory)
}

/// Downloads `url` to `file_name` in `directory`. The file appears atomically once it is complete.
async fn download_file(url: Url, directory: &Path, file_name: &str) -> Result<(), BoxError> {
    let client = create_client_builder(&url)
        .redirect(Policy::limited(MAX_REDIRECTS))
        .read_timeout(DOWNLOAD_READ_TIMEOUT)
        .build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    std::fs::create_dir_all(directory)?;
    let mut temp_file = tempfile::NamedTempFile::new_in(directory)?;
    while let Some(bytes) = response.chunk().await? {
        temp_file.write_all(&bytes)?;
    }
    temp_file.as_file().sync_all()?;
    temp_file.persist(directory.join(file_name))?;
    Ok(())
}

fn read_model_file(directory: &Path, file_name: &str) -> Result<Vec<u8>, BoxError> {
    let path = directory.join(file_name);
    std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()).into())
}

impl Model {
    fn load(name: String, directory: &Path) -> Result<Self, BoxError> {
        let config: Config = serde_json::from_slice(&read_model_file(directory, CONFIG_FILE)?)?;
        let mut tokenizer = Tokenizer::from_bytes(read_model_file(directory, TOKENIZER_FILE)?)?;
        let truncation = TruncationParams {
            max_length: MAX_TOKENS,
            ..TruncationParams::default()
        };
        tokenizer
            .with_padding(None)
            .with_truncation(Some(truncation))?;
        let weights = read_model_file(directory, WEIGHTS_FILE)?;
        let variables = VarBuilder::from_buffered_safetensors(weights, DTYPE, &Device::Cpu)?;
        let bert = BertModel::load(variables, &config)?;
        Ok(Self {
            name,
            tokenizer,
            bert,
        })
    }

    /// Returns the mean of the hidden states of the tokens of `text`.
    ///
    /// Texts are not batched, because a batch needs padding, which only costs time on a CPU.
    fn embed_text(&self, text: &str) -> Result<Vec<f32>, BoxError> {
        let encoding = self.tokenizer.encode(text, true)?;
        let token_ids = Tensor::new(encoding.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
        let hidden_states = self
            .bert
            .forward(&token_ids, &token_ids.zeros_like()?, None)?;
        Ok(hidden_states.mean(1)?.squeeze(0)?.to_vec1()?)
    }
}
