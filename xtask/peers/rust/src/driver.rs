//! The command line and the timing of `tensorport bench --json`, for any library:
//! `--device NAME --dtype DTYPE [--batch-ms N] --data FILE… ROW…`, with one file for each row.

use anyhow::{Context, Result, bail, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, serialize_to_file};
use serde_json::{Value, json};
use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const BATCHES: usize = 7;

pub struct Args {
    pub device: String,
    pub dtype: String,
    jobs: Vec<Job>,
}

/// A row, and the safetensors file that holds its inputs and weights.
pub struct Job {
    pub row: String,
    pub data: PathBuf,
    /// A batch has as many calls as take this long.
    batch_time: Duration,
    on_cpu: bool,
}

impl Args {
    pub fn parse() -> Result<Self> {
        let (mut device, mut dtype) = ("cpu".to_owned(), "f32".to_owned());
        let (mut rows, mut files) = (Vec::new(), Vec::new());
        let mut batch_time = Duration::from_millis(40);
        let mut words = std::env::args().skip(1);
        while let Some(word) = words.next() {
            let mut value = || {
                words
                    .next()
                    .with_context(|| format!("{word} needs a value"))
            };
            match word.as_str() {
                "--device" => device = value()?,
                "--dtype" => dtype = value()?,
                "--batch-ms" => batch_time = Duration::from_millis(value()?.parse()?),
                "--data" => files.push(PathBuf::from(value()?)),
                flag if flag.starts_with('-') => bail!("there is no option {flag}"),
                _ => rows.push(word),
            }
        }
        ensure!(rows.len() == files.len(), "each row needs one --data");
        let on_cpu = device == "cpu";
        let jobs = rows
            .into_iter()
            .zip(files)
            .map(|(row, data)| Job {
                row,
                data,
                batch_time,
                on_cpu,
            })
            .collect();
        Ok(Self {
            device,
            dtype,
            jobs,
        })
    }

    /// Prints what `measure` finds for each row.
    pub fn report(&self, measure: impl Fn(&Job) -> Result<Value>) -> Result<()> {
        let rows = self
            .jobs
            .iter()
            .map(|job| measure(job).with_context(|| job.row.clone()));
        println!(
            "{}",
            json!({ "device": self.device, "rows": rows.collect::<Result<Vec<_>>>()? })
        );
        Ok(())
    }
}

impl Job {
    /// Times `call`, and saves its result, which `read` gives as a shape and values.
    pub fn measure<T>(
        &self,
        call: &dyn Fn() -> Result<T>,
        sync: &dyn Fn() -> Result<()>,
        read: &dyn Fn(T) -> Result<(Vec<usize>, Vec<f32>)>,
    ) -> Result<Value> {
        let time = |calls: u32| -> Result<(Duration, T)> {
            let start = Instant::now();
            let mut result = call()?;
            for _ in 1..calls {
                // A lazy GPU backend skips work whose result is dropped. On a CPU, keeping it
                // would only crowd the cache.
                let _kept = (!self.on_cpu).then_some(result);
                result = black_box(call()?);
            }
            sync()?;
            Ok((start.elapsed(), result))
        };
        sync()?;
        let (first, result) = time(1)?;
        self.save(read(result)?)?;
        // Autotuning and fusion can take a few calls to settle.
        time(3)?;
        let mut calls = 1;
        while time(calls)?.0 < self.batch_time {
            calls *= 2;
        }
        let batch = |_| Ok(time(calls)?.0.as_secs_f64() * 1e6 / f64::from(calls));
        let batches = (0..BATCHES).map(batch).collect::<Result<Vec<_>>>()?;
        Ok(json!({ "name": self.row, "batches_us": batches, "first_us": first.as_micros() }))
    }

    fn save(&self, (shape, values): (Vec<usize>, Vec<f32>)) -> Result<()> {
        let bytes: Vec<u8> = values.into_iter().flat_map(f32::to_le_bytes).collect();
        let tensors = [("result", TensorView::new(Dtype::F32, shape, &bytes)?)];
        Ok(serialize_to_file(
            tensors,
            None,
            &self.data.with_extension("result.safetensors"),
        )?)
    }
}
