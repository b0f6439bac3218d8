//! Many threads, other libraries' thread pools, and a process that is idle or ending.

use crate::{alone, devices};
use rayon::prelude::*;
use std::sync::{Barrier, mpsc};
use std::thread;
use tensorport::{Compiled, DType, Device, Error, Result, Tensor, compile};

const THREADS: usize = 16;
/// Wide enough that the CPU's own threads take part.
const WIDTH: usize = 128;

/// A table whose row `i` is all `i`, and a weight that takes the mean of a row.
#[derive(Clone)]
struct Model {
    table: Tensor,
    weight: Tensor,
}

impl Model {
    fn new(device: &Device) -> Result<Self> {
        let rows = Tensor::arange(0, 100, 1, DType::F32, device)?.unsqueeze(1)?;
        let weight = Tensor::full([WIDTH, WIDTH], 1.0 / WIDTH as f32, DType::F32, device)?;
        Ok(Self {
            table: rows.repeat([1, WIDTH])?,
            weight,
        })
    }

    fn forward(&self, rows: &Tensor) -> Result<Tensor> {
        self.table
            .index_select(0, rows)?
            .linear(&self.weight, None)?
            .add(1.0)?
            .sum(..)
    }

    fn compiled(&self) -> Compiled {
        let model = self.clone();
        compile(move |rows| Ok(vec![model.forward(&rows[0])?]))
    }

    /// Queues the model on eight copies of `row`, compiled if a function is given.
    fn start(&self, row: usize, compiled: Option<&Compiled>) -> Result<Tensor> {
        let rows = Tensor::from_slice(&[row as i32; 8], [8], self.table.device())?;
        compiled.map_or_else(
            || self.forward(&rows),
            |it| Ok(it.call([rows.clone()])?.remove(0)),
        )
    }
}

fn expected(row: usize) -> Result<f32> {
    Ok((8 * WIDTH * (row + 1)) as f32)
}

#[test]
fn threads_share_weights_and_plans_and_drop_each_others_tensors() -> Result<()> {
    for device in devices() {
        let model = Model::new(&device)?;
        let (compiled, before) = (model.compiled(), device.memory().live);
        let (mut senders, receivers): (Vec<_>, Vec<_>) =
            (0..THREADS).map(|_| mpsc::channel()).unzip();
        senders.rotate_left(1);
        thread::scope(|scope| {
            for (own, (next, previous)) in senders.into_iter().zip(receivers).enumerate() {
                let (model, compiled, device) = (&model, &compiled, &device);
                scope.spawn(move || {
                    for row in own..own + 20 {
                        let result = model.start(row, (row % 2 == 0).then_some(compiled));
                        next.send((row, result.unwrap())).unwrap();
                        let (row, result): (_, Tensor) = previous.recv().unwrap();
                        assert_eq!(result.item(), expected(row), "on {device}");
                        if row % 16 == 0 {
                            device.trim();
                        }
                    }
                });
            }
        });
        drop(compiled);
        assert_eq!(device.memory().live, before, "on {device}");
    }
    Ok(())
}

#[test]
fn a_bad_index_reaches_only_the_thread_that_reads_its_result() -> Result<()> {
    for device in devices() {
        let model = Model::new(&device)?;
        let compiled = model.compiled();
        let work = |own: usize| {
            for round in 0..10 {
                let row = if own.is_multiple_of(4) {
                    100 + round
                } else {
                    own + round
                };
                let result = model.start(row, (round % 2 == 0).then_some(&compiled));
                device.sync().unwrap();
                match result.and_then(|result| result.item()) {
                    Err(Error::IndexOutOfRange { .. }) if row >= 100 => {}
                    found => assert!(row < 100 && found == expected(row), "{found:?} on {device}"),
                }
            }
        };
        thread::scope(|scope| (0..THREADS).for_each(|own| _ = scope.spawn(move || work(own))));
    }
    Ok(())
}

#[test]
fn threads_that_race_to_open_a_device_get_one_instance() {
    alone(|| {
        for plugin in tensorport::plugin::plugins() {
            let start = Barrier::new(THREADS);
            let open = || {
                start.wait();
                let device = Device::open(plugin.name())?;
                assert_eq!(Model::new(&device)?.start(3, None)?.item(), expected(3));
                Ok(device)
            };
            let opened: Vec<Result<Device>> = thread::scope(|scope| {
                let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(open)).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap())
                    .collect()
            });
            assert!(
                matches!(opened[0], Ok(_) | Err(Error::Unavailable { .. })),
                "{opened:?}"
            );
            assert!(opened.iter().all(|other| *other == opened[0]), "{opened:?}");
        }
    });
}

#[test]
fn it_can_be_called_from_inside_rayon() -> Result<()> {
    for device in devices() {
        let model = Model::new(&device)?;
        let compiled = model.compiled();
        let check =
            |row, compiled| assert_eq!(model.start(row, compiled).unwrap().item(), expected(row));
        (0..64).into_par_iter().for_each(|row| {
            rayon::join(|| check(row, None), || check(row, Some(&compiled)));
        });
    }
    Ok(())
}

#[test]
fn it_can_be_called_from_inside_tokio() -> Result<()> {
    use tokio::runtime::Builder;
    for device in devices() {
        for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let (runtime, model) = (runtime.build().unwrap(), Model::new(&device)?);
            let compiled = model.compiled();
            let task = |row| {
                let (model, compiled) = (model.clone(), compiled.clone());
                runtime.spawn(async move {
                    assert_eq!(model.start(row, None)?.item(), expected(row));
                    let later = model.start(row, Some(&compiled))?;
                    assert_eq!(later.to_vec_async::<f32>().await?, [expected(row)?]);
                    Ok::<_, Error>(())
                })
            };
            for task in Vec::from_iter((0..THREADS).map(task)) {
                runtime.block_on(task).unwrap()?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_process_can_end_with_work_in_flight() {
    alone(|| {
        for device in devices() {
            let model = Model::new(&device).unwrap();
            let side = if device.info().class.is_real_gpu() {
                4096
            } else {
                256
            };
            let x = Tensor::ones([side, side], DType::F32, &device).unwrap();
            let last = (0..20).try_fold(x.clone(), |product, _| product.matmul(&x));
            assert!(last.is_ok());
            std::mem::forget((last, model.start(0, Some(&model.compiled()))));
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_process_uses_no_cpu() {
    /// The user and system time, in ticks of 10 ms, of each thread that is not NVIDIA's. Its
    /// drivers keep threads of their own that wake on timers.
    fn ticks() -> u64 {
        let of_thread = |thread: std::fs::DirEntry| {
            let status = std::fs::read_to_string(thread.path().join("stat")).ok()?;
            let (name, fields) = status.split_once('(')?.1.rsplit_once(')')?;
            let times = fields
                .split_whitespace()
                .skip(11)
                .take(2)
                .flat_map(str::parse::<u64>);
            (!name.starts_with("cuda") && !name.starts_with("[vk")).then(|| times.sum::<u64>())
        };
        std::fs::read_dir("/proc/self/task")
            .unwrap()
            .flatten()
            .filter_map(of_thread)
            .sum()
    }
    alone(|| {
        let devices = devices();
        for device in &devices {
            let result = Model::new(device).unwrap().start(5, None).unwrap();
            assert_eq!(
                pollster::block_on(result.to_vec_async()),
                Ok(vec![expected(5).unwrap()])
            );
        }
        let second = std::time::Duration::from_secs(1);
        thread::sleep(second / 2);
        let before = ticks();
        thread::sleep(second);
        // A thread that polled or spun would take up to a hundred. Each field rounds by one.
        let used = ticks().saturating_sub(before);
        assert!(used <= 2, "it used {used} ticks");
    });
}
