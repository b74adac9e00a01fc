//! Works out the blocks of one request from the shape of a model's KV cache.

mod config;

use std::path::Path;

use bench_core::model::case::{BLOCKS, Case};
use bench_core::model::choices;

pub const TOKENS: std::ops::RangeInclusive<u32> = 1..=1 << 24;
pub const GPUS: std::ops::RangeInclusive<u32> = 1..=1024;
pub const DEFAULT_TOKENS: u32 = 1024;
/// vLLM's default block size.
pub const DEFAULT_PAGE_TOKENS: u32 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    name: String,
    /// The layers that keep every token.
    layers: u64,
    /// The layers that keep only the latest tokens, and how many they keep.
    sliding: Option<(u64, u64)>,
    cache: Cache,
    element_bytes: u64,
    /// How many GPUs share the model, unless `tensor-parallel` is set.
    gpus: u32,
}

/// What one layer keeps for each token.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cache {
    /// A key and a value, each with this many heads. Tensor parallelism divides the heads.
    KeyValue { heads: u64, head_size: u64 },
    /// One vector, which every GPU holds in full, as in DeepSeek's multi-head latent attention.
    Latent { elements: u64 },
}

/// Each has its name, layers, cache and usual number of GPUs. All keep their cache in 16 bits.
const BUILT_IN: [(&str, u64, Cache, u32); 5] = [
    ("llama-3.1-8b", 32, Cache::KeyValue { heads: 8, head_size: 128 }, 1),
    ("llama-3.1-70b", 80, Cache::KeyValue { heads: 8, head_size: 128 }, 8),
    ("qwen3-8b", 36, Cache::KeyValue { heads: 8, head_size: 128 }, 1),
    ("qwen3-235b", 94, Cache::KeyValue { heads: 4, head_size: 128 }, 8),
    ("deepseek-r1", 61, Cache::Latent { elements: 576 }, 8),
];

/// The keys that turn a model into a request. `None` stands for the model's own value.
#[derive(Clone, Copy)]
pub struct Request {
    pub tokens: u32,
    pub page_tokens: u32,
    pub gpus: Option<u32>,
    pub element_bytes: Option<u64>,
}

/// The blocks that one GPU moves for a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    description: String,
    blocks: u32,
    size: u64,
}

impl Shape {
    pub fn apply(self, case: &mut Case) {
        (case.model, case.blocks, case.size) = (Some(self.description), self.blocks, self.size);
    }
}

/// The bytes of an element of this type, as PyTorch or vLLM names it.
pub fn element_bytes(dtype: &str) -> Result<u64, String> {
    const SHORT: [&str; 6] = ["bf16", "fp16", "bfloat16", "float16", "fp32", "float32"];
    match dtype.trim().to_lowercase().trim_start_matches("torch.") {
        name if ["fp8", "float8", "int8"].iter().any(|start| name.starts_with(start)) => Ok(1),
        name => match choices::choose("type", name, &[&SHORT[..], &["fp8"]].concat())? {
            name if name.ends_with("32") => Ok(4),
            _ => Ok(2),
        },
    }
}

impl Model {
    /// `text` is a built-in name, or the path of a config.json or of its folder. A relative path starts
    /// at `folder`.
    pub fn find(text: &str, folder: &Path) -> Result<Self, String> {
        let path = folder.join(text);
        match BUILT_IN.into_iter().find(|(name, ..)| name.eq_ignore_ascii_case(text)) {
            Some((name, layers, cache, gpus)) => {
                Ok(Self { name: name.into(), layers, sliding: None, cache, element_bytes: 2, gpus })
            }
            None if path.is_dir() => config::read(text, &path.join("config.json")),
            None if path.exists() || text.contains('/') || text.ends_with(".json") => {
                config::read(text, &path)
            }
            None => {
                let unknown = choices::unknown("model", text, &BUILT_IN.map(|(name, ..)| name));
                Err(format!("{unknown}, or the path of a config.json"))
            }
        }
    }

    pub fn shape(&self, request: Request) -> Result<Shape, String> {
        let gpus = request.gpus.unwrap_or(self.gpus);
        let (tensors, elements) = match self.cache {
            Cache::KeyValue { heads, head_size } => (2, heads.div_ceil(gpus.into()) * head_size),
            Cache::Latent { elements } => (1, elements),
        };
        let (tokens, page) = (u64::from(request.tokens), u64::from(request.page_tokens));
        let (sliding_layers, kept) = self.sliding.unwrap_or_default();
        let pages =
            self.layers * tokens.div_ceil(page) + sliding_layers * tokens.min(kept).div_ceil(page);
        let blocks = u32::try_from(tensors * pages).ok().filter(|blocks| BLOCKS.contains(blocks));
        let blocks = blocks.ok_or_else(|| {
            format!(
                "{tokens} tokens of {} make {} blocks, but a request has at most {}; lower `tokens`, or \
                 raise `page-tokens`",
                self.name,
                tensors * pages,
                BLOCKS.end()
            )
        })?;
        let share = if gpus > 1 { format!(", on one of {gpus} GPUs") } else { String::new() };
        let element_bytes = request.element_bytes.unwrap_or(self.element_bytes);
        Ok(Shape {
            description: format!("{tokens} tokens of {}{share}", self.name),
            blocks,
            size: (page * element_bytes).saturating_mul(elements),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(tokens: u32) -> Request {
        Request { tokens, page_tokens: 16, gpus: None, element_bytes: None }
    }

    fn shape(model: &Model, request: Request) -> (u32, u64) {
        model.shape(request).map(|shape| (shape.blocks, shape.size)).unwrap()
    }

    fn built_in(name: &str) -> Model {
        Model::find(name, Path::new("")).unwrap()
    }

    fn of_config(text: impl AsRef<[u8]>) -> Result<Model, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config.json"), text).unwrap();
        Model::find(".", folder.path())
    }

    #[test]
    fn the_built_in_models_have_their_known_shapes() {
        assert_eq!(shape(&built_in("llama-3.1-8b"), request(1024)), (4096, 32 << 10));
        assert_eq!(shape(&built_in("Llama-3.1-70B"), request(8192)), (81_920, 4 << 10));
        assert_eq!(shape(&built_in("qwen3-235b"), request(17)), (2 * 94 * 2, 4 << 10));
        let one_token = Request { page_tokens: 1, element_bytes: Some(1), ..request(1000) };
        assert_eq!(shape(&built_in("deepseek-r1"), one_token), (61_000, 576));
        let refusal = built_in("llama-3.1-70b").shape(request(131_072)).unwrap_err();
        assert!(refusal.contains("make 1310720 blocks"), "{refusal}");
    }

    #[test]
    fn each_kind_of_config_gives_its_shape() {
        for (config, wanted) in [
            (
                r#"{"hidden_size": 576, "num_attention_heads": 9, "num_hidden_layers": 30,
                    "num_key_value_heads": 3, "head_dim": null, "torch_dtype": "bfloat16"}"#,
                (2 * 30 * 64, 16 * 3 * 64 * 2),
            ),
            (r#"{"n_embd": 768, "n_head": 12, "n_layer": 12}"#, (2 * 12 * 64, 16 * 768 * 2)),
            (
                r#"{"n_embd": 768, "n_head": 12, "n_layer": 12, "multi_query": true, "dtype": "float32"}"#,
                (2 * 12 * 64, 16 * 64 * 4),
            ),
            (
                r#"{"kv_lora_rank": 512, "qk_rope_head_dim": 64, "num_hidden_layers": 61,
                    "num_key_value_heads": 128}"#,
                (61 * 64, 16 * 576 * 2),
            ),
            (
                r#"{"text_config": {"head_dim": 64, "num_attention_heads": 64, "num_key_value_heads": 8,
                    "num_hidden_layers": 3, "sliding_window": 128,
                    "layer_types": ["sliding_attention", "full_attention", "linear_attention"]}}"#,
                (2 * (8 + 64), 16 * 8 * 64 * 2),
            ),
            (
                r#"{"head_dim": 128, "num_key_value_heads": 1, "num_hidden_layers": 2, "sliding_window": 64}"#,
                (2 * 2 * 4, 4096),
            ),
            (
                r#"{"head_dim": 128, "num_key_value_heads": 1, "num_hidden_layers": 2, "sliding_window": 64,
                    "use_sliding_window": false}"#,
                (2 * 2 * 64, 4096),
            ),
        ] {
            assert_eq!(shape(&of_config(config).unwrap(), request(1024)), wanted, "{config}");
            let marked = format!("\u{feff}{}", config.replace('\n', "\r\n"));
            assert_eq!(shape(&of_config(marked).unwrap(), request(1024)), wanted, "{config}");
        }
    }

    #[test]
    fn a_bad_config_names_what_it_lacks() {
        for (config, wanted) in [
            ("", "is not JSON"),
            ("{}", "has no num_hidden_layers"),
            (r#"{"num_hidden_layers": 0}"#, "num_hidden_layers must be a whole number"),
            (r#"{"num_hidden_layers": 2}"#, "has no num_attention_heads"),
            (r#"{"num_hidden_layers": 1, "layer_types": ["mamba"]}"#, "no layer keeps a KV cache"),
        ] {
            let error = of_config(config).unwrap_err();
            assert!(error.contains(wanted), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn any_numbers_give_a_shape_or_an_error(numbers: [u32; 4], shift in 0..32u32, tokens in TOKENS) {
            let [layers, heads, hidden, window] = numbers.map(|number| number >> shift);
            let config = format!(
                r#"{{"n_layer": {layers}, "n_head": {heads}, "n_embd": {hidden}, "sliding_window": {window}}}"#
            );
            if let Ok(shape) = of_config(config).and_then(|model| model.shape(request(tokens))) {
                prop_assert!(BLOCKS.contains(&shape.blocks) && shape.size > 0);
            }
        }
    }
}
