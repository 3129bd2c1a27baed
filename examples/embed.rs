//! An HTTP service on loopback that embeds texts with `Xenova/all-MiniLM-L6-v2`.
//!
//! ```sh
//! cargo run --release --example embed -- model.onnx tokenizer.json
//! curl localhost:8080/embed --json '{"text": "A man is eating."}'
//! curl localhost:8080/embed --json '{"ids": [101, 7592, 102]}'
//! ```

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::{Json, Router, routing};
use clap::Parser;
use nvinfer::{Batcher, Builder, DataType, Dim, Error, GraphBuilder, Model, Precision, Tensor};
use tokenizers::Tokenizer;

const MOST_TOKENS: usize = 256;
const MOST_BYTES: usize = 16 << 10;

#[derive(Parser)]
struct Flags {
    /// The repository's onnx/model.onnx
    model: PathBuf,
    /// Its tokenizer.json
    tokenizer: PathBuf,
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The most requests that wait; later ones get 429
    #[arg(long, default_value_t = 1024)]
    queue: usize,
    /// Keeps the engine and its kernels, for a quick second start
    #[arg(long, default_value = "engines")]
    cache_dir: PathBuf,
}

/// The mean of the tokens that the mask leaves, so that padding changes nothing.
pub fn mean_pooling() -> nvinfer::Result<Model> {
    let (mut graph, [batch, length]) = (GraphBuilder::new(), ["n", "length"].map(Dim::from));
    let mask = graph.input("attention_mask", DataType::I64, [batch.clone(), length.clone()]);
    let tokens = graph.input("last_hidden_state", DataType::F32, [batch, length, Dim::from(384)]);
    let [along, last] = [1, 2].map(|axis| graph.ints(&[axis]));
    let mask = graph.node("Cast", [mask]).attribute("to", DataType::F32).add();
    let mask = graph.op("Unsqueeze", [mask, last]);
    let kept = graph.op("Mul", [tokens, mask]);
    let sums =
        [kept, mask].map(|x| graph.node("ReduceSum", [x, along]).attribute("keepdims", 0).add());
    let mean = graph.op("Div", sums);
    graph.output("embedding", mean);
    Ok(graph.finish()?)
}

/// The model's inputs for one text.
pub fn inputs(ids: Vec<i64>) -> nvinfer::Result<[(&'static str, Tensor); 3]> {
    let (length, row) = (ids.len(), |values: Vec<i64>| Tensor::new([1, values.len()], values));
    Ok([
        ("input_ids", row(ids)?),
        ("attention_mask", row(vec![1; length])?),
        ("token_type_ids", row(vec![0; length])?),
    ])
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Text(String),
    Ids(Vec<i64>),
}

struct Service {
    batcher: Batcher,
    tokenizer: Tokenizer,
    vocabulary: i64,
}

type Refusal = (StatusCode, String);

fn bad_request(reason: impl ToString) -> Refusal {
    (StatusCode::BAD_REQUEST, reason.to_string())
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Overloaded => (StatusCode::TOO_MANY_REQUESTS, error.to_string()),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

async fn embed(
    State(service): State<Arc<Service>>,
    Json(request): Json<Request>,
) -> Result<Json<Vec<f32>>, Refusal> {
    let ids = match request {
        Request::Ids(ids) => ids,
        Request::Text(text) => {
            let tokens = service.tokenizer.encode(text, true).map_err(bad_request)?;
            tokens.get_ids().iter().map(|&id| id.into()).collect()
        }
    };
    if !(1..=MOST_TOKENS).contains(&ids.len()) {
        return Err(bad_request(format!("{} tokens; give 1 to {MOST_TOKENS}", ids.len())));
    }
    // TensorRT does not check an index into a table.
    if let Some(id) = ids.iter().find(|id| !(0..service.vocabulary).contains(id)) {
        return Err(bad_request(format!("{id} is not a token's id")));
    }
    let call = service.batcher.run(inputs(ids).map_err(refusal)?);
    let outputs = call.fail_if_full().await.map_err(refusal)?;
    outputs[0].1.to_f32().map(Json).map_err(|error| refusal(error.into()))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let mut tokenizer = Tokenizer::from_file(flags.tokenizer).map_err(anyhow::Error::from_boxed)?;
    tokenizer.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
    let engine = Builder::new()
        .precision(Precision::Fp16)
        .max_batch_size(32)
        .axis("sequence_length", 1, 64, MOST_TOKENS)
        .cache_dir(flags.cache_dir)
        .build(&Model::onnx(flags.model)?.then(&mean_pooling()?)?)?;
    let batcher =
        Batcher::new(&engine).pad("sequence_length", 0).queue_capacity(flags.queue).build()?;

    let vocabulary = tokenizer.get_vocab_size(true).try_into()?;
    let routes = Router::new()
        .route("/embed", routing::post(embed))
        .layer(DefaultBodyLimit::max(MOST_BYTES))
        .with_state(Arc::new(Service { batcher, tokenizer, vocabulary }));
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, flags.port)).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
