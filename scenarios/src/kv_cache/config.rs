//! Reads a model's shape from its Hugging Face config.json.

use std::path::Path;

use bench_core::os::text;
use serde_json::Value;

use super::{Cache, Model, element_bytes};

const MAX_BYTES: u64 = 16 << 20;
/// No count or size in a config may be larger, which keeps their products far from overflow.
const MAX_NUMBER: u64 = 1 << 24;

pub fn read(name: &str, path: &Path) -> Result<Model, String> {
    let model = text::read(path, MAX_BYTES).and_then(|text| {
        let json = serde_json::from_str(&text).map_err(|error| format!("is not JSON: {error}"))?;
        Config(&json).model(name)
    });
    model.map_err(|message| format!("{}: {message}", path.display()))
}

struct Config<'j>(&'j Value);

impl Config<'_> {
    /// The value under the first of these names that has one. A model that also takes images keeps
    /// those of its language model in a table of their own.
    fn get<'n>(&self, names: &[&'n str]) -> Option<(&'n str, &Value)> {
        let tables = [&self.0["text_config"], &self.0["llm_config"], self.0];
        let mut all =
            tables.into_iter().flat_map(|table| names.iter().map(|&name| (name, &table[name])));
        all.find(|(_, value)| !value.is_null())
    }

    fn number(&self, names: &[&str]) -> Result<Option<u64>, String> {
        let read = |(name, value): (&str, &Value)| {
            let number = value.as_u64().filter(|number| (1..=MAX_NUMBER).contains(number));
            number.ok_or_else(|| format!("{name} must be a whole number from 1 to {MAX_NUMBER}"))
        };
        self.get(names).map(read).transpose()
    }

    fn required(&self, names: &[&str]) -> Result<u64, String> {
        self.number(names)?.ok_or_else(|| {
            format!("has no {}; give the shape with `blocks` and `size` instead", names[0])
        })
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.get(&[name])?.1.as_bool()
    }

    fn cache(&self) -> Result<Cache, String> {
        if let Some(rank) = self.number(&["kv_lora_rank"])? {
            return Ok(Cache::Latent { elements: rank + self.required(&["qk_rope_head_dim"])? });
        }
        let query_heads =
            || self.required(&["num_attention_heads", "n_head", "n_heads", "num_heads"]);
        let has_one_head = self.flag("multi_query") == Some(true)
            && self.flag("new_decoder_architecture") != Some(true);
        let named = ["num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"];
        let heads =
            if has_one_head { 1 } else { self.number(&named)?.map_or_else(query_heads, Ok)? };
        let head_size = match self.number(&["head_dim", "kv_channels", "d_kv"])? {
            Some(size) => size,
            None => self.required(&["hidden_size", "n_embd", "d_model"])?.div_ceil(query_heads()?),
        };
        Ok(Cache::KeyValue { heads, head_size })
    }

    /// The numbers of layers that keep all tokens and that keep a sliding window of them.
    fn layers(&self, has_window: bool) -> Result<(u64, u64), String> {
        let all = self.required(&["num_hidden_layers", "n_layer", "n_layers", "num_layers"])?;
        if let Some(kinds) = self.get(&["layer_types"]).and_then(|(_, kinds)| kinds.as_array()) {
            let count = |names: &[&str]| {
                kinds.iter().filter(|kind| names.iter().any(|name| kind == name)).count() as u64
            };
            let full = count(&["full_attention", "attention", "chunked_attention"]);
            let sliding = count(&["sliding_attention"]);
            return Ok(if has_window { (full, sliding) } else { (full + sliding, 0) });
        }
        // With a pattern of n, every n-th layer keeps all tokens.
        let full = match self.number(&["sliding_window_pattern"])? {
            _ if !has_window => all,
            Some(period) => all / period,
            None => 0,
        };
        Ok((full, all - full))
    }

    fn model(&self, name: &str) -> Result<Model, String> {
        let is_off = self.flag("use_sliding_window") == Some(false);
        let window = if is_off { None } else { self.number(&["sliding_window"])? };
        let (layers, sliding) = self.layers(window.is_some())?;
        if layers + sliding == 0 {
            return Err("no layer keeps a KV cache, according to layer_types".into());
        }
        let dtype = self.get(&["dtype", "torch_dtype"]).and_then(|(_, dtype)| dtype.as_str());
        Ok(Model {
            name: name.into(),
            layers,
            sliding: window.map(|window| (sliding, window)),
            cache: self.cache()?,
            element_bytes: dtype.map_or(Ok(2), element_bytes)?,
            gpus: 1,
        })
    }
}
