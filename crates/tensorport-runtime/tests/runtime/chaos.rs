//! Public calls with random shapes, axes, dtypes and devices. The facade's tests use this file too.

use tensorport_runtime::{
    AttentionOptions, ConvOptions, DType, Device, Error, Interpolation, PadMode, PoolOptions,
    ReduceOp, Result, Tensor,
};

struct Chaos {
    state: u64,
    devices: [Device; 2],
    /// Most operands of one call agree, or few calls would get past the first check.
    usual: (Vec<usize>, DType),
}

impl Chaos {
    fn below(&mut self, count: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % count
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn size(&mut self) -> usize {
        self.pick(&[0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 1 << 31, 1 << 62, usize::MAX])
    }

    fn sizes(&mut self) -> Vec<usize> {
        (0..self.below(5)).map(|_| self.size()).collect()
    }

    fn axis(&mut self) -> i64 {
        self.pick(&[0, 0, 1, 1, 2, 3, -1, -1, -2, -5, i64::MIN, i64::MAX])
    }

    fn axes(&mut self) -> Vec<i64> {
        (0..self.below(4)).map(|_| self.axis()).collect()
    }

    fn shape(&mut self) -> Vec<usize> {
        (0..self.below(6))
            .map(|_| self.pick(&[0, 1, 1, 2, 2, 2, 2, 3]))
            .collect()
    }

    fn tensor_of(&mut self, dtype: DType) -> Tensor {
        let shape = if self.below(3) == 0 {
            self.shape()
        } else {
            self.usual.0.clone()
        };
        let (value, device) = (self.below(2) as u32, usize::from(self.below(30) == 0));
        Tensor::full(shape, value, dtype, &self.devices[device]).unwrap()
    }

    fn tensor(&mut self) -> Tensor {
        let dtype = if self.below(10) == 0 {
            self.pick(DType::ALL)
        } else {
            self.usual.1
        };
        self.tensor_of(dtype)
    }

    fn indices(&mut self) -> Tensor {
        self.tensor_of(DType::I64)
    }

    fn conv(&mut self) -> ConvOptions {
        let options = ConvOptions::new()
            .stride(self.pick(&[1, 1, 2, 0, i32::MAX]))
            .padding(self.pick(&[0, 1, 2, -1, i32::MAX]));
        options
            .dilation(self.pick(&[1, 1, 2, i32::MAX]))
            .groups(self.pick(&[1, 1, 2, 0]))
            .output_padding(self.pick(&[0, 0, 1]))
    }

    fn pool(&mut self) -> PoolOptions {
        let options = PoolOptions::new(self.size())
            .stride(self.pick(&[1, 2, 3, i32::MAX]))
            .padding(self.below(2));
        options
            .dilation(self.pick(&[1, 2]))
            .ceil_mode(self.below(2) == 0)
    }
}

type Call = fn(&Tensor, &mut Chaos) -> Result<Tensor>;

const CALLS: &[Call] = &[
    |x, c| x.reshape(c.axes()),
    |x, c| x.reshape(c.sizes()),
    |x, c| x.flatten(c.axis(), c.axis()),
    |x, c| x.squeeze(c.axes())?.unsqueeze(c.axis()),
    |x, c| x.permute(c.axes()),
    |x, c| x.movedim(c.axis(), c.axis())?.transpose(c.axis(), c.axis()),
    |x, c| x.broadcast_to(c.sizes()),
    |x, c| x.narrow(c.axis(), c.size(), c.size()),
    |x, c| x.slice(c.axis(), c.size()..=c.size(), c.size()),
    |x, c| x.select(c.axis(), c.axis()),
    |x, c| x.flip(c.axes())?.unfold(c.axis(), c.size(), c.size()),
    |x, c| x.diagonal(c.axis() as isize),
    |x, c| Tensor::cat(&x.split(c.size(), c.axis())?, c.axis()),
    |x, c| Tensor::stack(&x.chunk(c.size(), c.axis())?, c.axis()),
    |x, c| Tensor::cat(&x.split_with_sizes(c.sizes(), c.axis())?, 0),
    |x, c| Tensor::cat(&[x, &c.tensor()], c.axis()),
    |x, c| x.pad(&[(c.size(), c.size())], 1),
    |x, c| {
        x.pad_with(
            &[(c.size(), c.size())],
            c.pick(&[PadMode::Reflect, PadMode::Replicate, PadMode::Circular]),
        )
    },
    |x, c| x.repeat(c.sizes()),
    |x, c| x.repeat_interleave(c.size(), c.axis()),
    |x, c| x.roll(c.axis() as isize, c.axis()),
    |x, c| x.tril(c.axis() as isize)?.triu(c.axis() as isize),
    |x, c| {
        x.clone()
            .slice_assign(&[c.size()..c.size(), 0..c.size()], &c.tensor())
    },
    |x, c| x.clone().copy_from(&c.tensor()),
    |x, c| {
        x.pow(c.tensor())?
            .remainder(c.axis())?
            .floor_divide(c.tensor())
    },
    |x, c| x.bitcast(c.pick(DType::ALL))?.bitwise_left_shift(c.axis()),
    |x, c| c.tensor_of(DType::Bool).where_cond(x, c.tensor()),
    |x, c| x.sum(c.axes()),
    |x, c| x.max(c.axes()),
    |x, c| x.var_with_correction(c.axes(), c.size()),
    |x, c| x.logsumexp(c.axes()),
    |x, c| x.argmin(c.axes()),
    |x, c| x.cumsum(c.axis()),
    |x, c| Ok(x.topk(c.size(), c.axis(), true)?.1),
    |x, _| x.nonzero(),
    |x, c| x.masked_select(&c.tensor_of(DType::Bool)),
    |x, c| x.index_select(c.axis(), &c.indices()),
    |x, c| x.gather(c.axis(), &c.indices()),
    |x, c| {
        x.clone().scatter_reduce(
            c.axis(),
            &c.indices(),
            &c.tensor(),
            c.pick(&[ReduceOp::Sum, ReduceOp::Min]),
        )
    },
    |x, c| x.clone().index_copy(c.axis(), &c.indices(), &c.tensor()),
    |x, c| x.matmul(&c.tensor()),
    |x, c| {
        x.linear(
            &c.tensor(),
            Some(&c.tensor()).filter(|bias| bias.rank() < 2),
        )
    },
    |x, c| x.softmax(c.axis()),
    |x, c| {
        x.layer_norm(
            Some(&c.tensor()).filter(|weight| weight.rank() < 2),
            None,
            1e-5,
        )
    },
    |x, c| x.group_norm(c.size(), None, None, 1e-5),
    |x, c| x.batch_norm(&c.tensor(), &c.tensor(), None, None, 1e-5),
    |x, c| {
        x.attention(
            &c.tensor(),
            &c.tensor(),
            &AttentionOptions::new().causal(true),
        )
    },
    |x, c| {
        x.attention(
            x,
            x,
            &AttentionOptions::new()
                .mask(&c.tensor())
                .lengths(&c.indices().sum(..)?),
        )
    },
    |x, c| x.rope(&c.tensor().sum(..)?, &c.tensor().sum(..)?),
    |x, c| x.conv1d(&c.tensor(), None, &c.conv()),
    |x, c| x.conv2d(&c.tensor(), None, &c.conv()),
    |x, c| x.conv_transpose1d(&c.tensor(), None, &c.conv()),
    |x, c| x.conv_transpose2d(&c.tensor(), None, &c.conv()),
    |x, c| x.max_pool1d(&c.pool()),
    |x, c| x.avg_pool2d(&c.pool()),
    |x, c| {
        x.interpolate(
            [c.size()],
            c.pick(&[
                Interpolation::Nearest,
                Interpolation::Area,
                Interpolation::Cubic {
                    align_corners: true,
                },
            ]),
        )
    },
    |x, c| Tensor::arange(c.axis(), c.axis(), c.axis(), x.dtype(), x.device()),
    |x, c| Tensor::linspace(0.0, f64::NAN, c.size(), x.dtype(), x.device()),
    |x, c| Tensor::eye(c.size(), x.dtype(), x.device()),
    |x, c| Tensor::randint(c.axis(), c.axis(), c.sizes(), x.dtype(), x.device()),
];

/// Makes each call `rounds` times, mostly on the first device, and counts how often it succeeds.
pub fn successes(devices: [Device; 2], rounds: usize) -> Vec<usize> {
    devices
        .iter()
        .for_each(|device| device.set_memory_limit(Some(1 << 20)));
    let mut chaos = Chaos {
        state: 1,
        devices,
        usual: (Vec::new(), DType::F32),
    };
    let mut succeeds = |call: &Call| {
        let dtype = chaos.pick(&[DType::F32, DType::F32, DType::F16, DType::I32, DType::Bool]);
        chaos.usual = (chaos.shape(), dtype);
        match call(&chaos.tensor(), &mut chaos).and_then(|result| result.to_bytes()) {
            Err(error @ (Error::Backend { .. } | Error::DeviceLost { .. })) => {
                panic!("a bad call got as far as the plugin: {error}")
            }
            result => result.is_ok(),
        }
    };
    CALLS
        .iter()
        .map(|call| (0..rounds).filter(|_| succeeds(call)).count())
        .collect()
}
