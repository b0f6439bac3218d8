//! Scalar programs, a layer or a few for each step. OpenVINO fuses them again.
//!
//! Its own layers drop a NaN or lose digits in places, and its comparisons and selections go through
//! f32. The longer forms here make up for that.

use super::indices::literal;
use super::{Claimed, Value, element, is_rounded, require};
use crate::api::Type;
use crate::ir::{Builder, Constant, Port};
use std::f32::consts::{E, FRAC_2_SQRT_PI, LOG2_E, LOG10_E};
use tensorport_core::op::{BinaryOp, CompareOp, Program, Step, UnaryOp};
use tensorport_core::{DType, Scalar, broadcast_shapes};

const NO_SUCH_STEP: &str = "it has no exact form of a step";
const NO_WIDE_INTEGERS: &str = "it cannot compute with i64 or u32";

impl Builder {
    pub(super) fn unary(&mut self, kind: &str, data: &str, x: &Port) -> Port {
        self.layer(kind, data, &[x], x.element, &x.shape)
    }

    /// A layer whose operands broadcast, and whose result is like the last but for a comparison's.
    pub(super) fn apply(&mut self, kind: &str, operands: &[&Port]) -> Port {
        let element = match kind {
            "Equal" | "NotEqual" | "Less" | "LessEqual" => Type::Boolean,
            _ => operands[operands.len() - 1].element,
        };
        let shape = operands.iter().fold(Vec::new(), |shape, it| {
            broadcast_shapes("map", &shape, &it.shape).map_or(shape, |it| it.to_vec())
        });
        self.layer(kind, r#"auto_broadcast="numpy""#, operands, element, &shape)
    }

    /// [`apply`](Self::apply), with a number as the second operand.
    pub(super) fn with(&mut self, kind: &str, x: &Port, number: f32) -> Port {
        let number = self.float(number);
        self.apply(kind, &[x, &number])
    }

    pub(super) fn select(&mut self, condition: &Port, then: &Port, otherwise: &Port) -> Port {
        match then.element {
            Type::I32 => {
                let flag = self.convert(condition, Type::I32);
                let difference = self.apply("Subtract", &[then, otherwise]);
                let step = self.apply("Multiply", &[&flag, &difference]);
                self.apply("Add", &[otherwise, &step])
            }
            _ => self.apply("Select", &[condition, then, otherwise]),
        }
    }

    /// One of two numbers.
    pub(super) fn choose(&mut self, condition: &Port, then: f32, otherwise: f32) -> Port {
        let (then, otherwise) = (self.float(then), self.float(otherwise));
        self.select(condition, &then, &otherwise)
    }

    pub(super) fn is_nan(&mut self, x: &Port) -> Port {
        self.apply("NotEqual", &[x, x])
    }

    pub(super) fn convert(&mut self, x: &Port, to: Type) -> Port {
        match to {
            _ if x.element == to => x.clone(),
            Type::Boolean => {
                let float = self.convert(x, Type::F32);
                self.with("NotEqual", &float, 0.0)
            }
            _ => {
                let data = format!(r#"destination_type="{}""#, to.name());
                self.layer("Convert", &data, &[x], to, &x.shape)
            }
        }
    }

    pub(super) fn map(&mut self, program: &Program, x: &[&Value], scalars: &[Scalar]) -> Claimed {
        let (steps, mut ports) = (program.steps(), Vec::<Port>::new());
        let literal = |at| literal(program, scalars, at);
        let exact = self.exact as f64;
        let is_small = |at| literal(at).is_some_and(|it| it.get::<f64>().abs() < exact);
        for &(step, dtype) in steps {
            let element = element(dtype)?;
            let gives_indices = is_rounded(program.dtype());
            require(
                !is_rounded(dtype) || step.is_leaf() || gives_indices,
                NO_WIDE_INTEGERS,
            )?;
            let port = match step {
                Step::Input(at) => x[at].port.clone(),
                Step::Scalar(slot) => self.scalar(scalars[slot], element),
                Step::Constant(value) => self.scalar(value, element),
                Step::Unary(op, a) => self.unary_step(op, &ports[a])?,
                // This is ReLU that keeps a NaN, and a convolution takes it as its epilogue.
                Step::Binary(BinaryOp::Max, a, b) if literal(b) == Some(0f32.into()) => {
                    self.unary("Elu", r#"alpha="-0.0""#, &ports[a])
                }
                Step::Binary(op, a, b) => self.binary_step(op, &ports[a], &ports[b])?,
                Step::Compare(op, a, b) => {
                    let rounds_safely = is_small(a) || is_small(b);
                    require(!is_rounded(steps[a].1) || rounds_safely, NO_WIDE_INTEGERS)?;
                    self.compare(op, &ports[a], &ports[b], rounds_safely)
                }
                Step::Select(a, b, c) => self.select(&ports[a], &ports[b], &ports[c]),
                Step::Cast(a) => {
                    let saturates = dtype == DType::I32 && ports[a].element == Type::F32;
                    require(!saturates, NO_SUCH_STEP)?;
                    self.convert(&ports[a], element)
                }
                Step::Index | Step::Bitcast(_) => return Err(NO_SUCH_STEP.into()),
            };
            ports.push(port);
        }
        Ok(ports.swap_remove(steps.len() - 1))
    }

    fn scalar(&mut self, value: Scalar, element: Type) -> Port {
        let bytes = match element {
            Type::Boolean => vec![value.get::<u8>()],
            Type::I32 => value.get::<i32>().to_ne_bytes().into(),
            _ => value.get::<f32>().to_ne_bytes().into(),
        };
        self.constant(Constant::Bytes(bytes), element, &[])
    }

    fn unary_step(&mut self, op: UnaryOp, x: &Port) -> Claimed {
        use UnaryOp::*;
        Ok(match (x.element, op) {
            (Type::Boolean, Not) => self.unary("LogicalNot", "", x),
            (Type::F32, Neg) => self.with("Multiply", x, -1.0),
            (Type::F32, Abs | Floor | Sqrt | Log | Sin | Cos | Tanh) => {
                self.unary(&format!("{op:?}"), "", x)
            }
            (Type::F32, Ceil) => self.unary("Ceiling", "", x),
            (Type::F32, Round) => self.unary("Round", r#"mode="half_to_even""#, x),
            (Type::F32, Trunc) => {
                let (up, down) = (self.unary("Ceiling", "", x), self.unary("Floor", "", x));
                let is_negative = self.with("Less", x, 0.0);
                self.select(&is_negative, &up, &down)
            }
            (Type::F32, Log2 | Log10) => {
                let natural = self.unary("Log", "", x);
                self.with(
                    "Multiply",
                    &natural,
                    if op == Log2 { LOG2_E } else { LOG10_E },
                )
            }
            (Type::F32, Exp) => self.exp(x),
            (Type::F32, Erf) => self.erf(x),
            _ => return Err(NO_SUCH_STEP.into()),
        })
    }

    /// OpenVINO's overflows a little early, and gives infinity for a NaN.
    fn exp(&mut self, x: &Port) -> Port {
        let is_low = self.with("LessEqual", x, 88.0);
        let lowered = self.with("Subtract", x, 1.0);
        let exponent = self.select(&is_low, x, &lowered);
        let (power, factor) = (
            self.unary("Exp", "", &exponent),
            self.choose(&is_low, 1.0, E),
        );
        let (result, is_nan) = (self.apply("Multiply", &[&power, &factor]), self.is_nan(x));
        self.select(&is_nan, x, &result)
    }

    /// OpenVINO's has a fixed absolute error, so small arguments take the Taylor series.
    fn erf(&mut self, x: &Port) -> Port {
        const DIVISORS: [f32; 7] = [1.0, -3.0, 10.0, -42.0, 216.0, -1320.0, 9360.0];
        let square = self.apply("Multiply", &[x, x]);
        let mut series = self.float(FRAC_2_SQRT_PI / DIVISORS[6]);
        for divisor in DIVISORS[..6].iter().rev() {
            series = self.apply("Multiply", &[&square, &series]);
            series = self.with("Add", &series, FRAC_2_SQRT_PI / divisor);
        }
        let (near, far) = (
            self.apply("Multiply", &[x, &series]),
            self.unary("Erf", "", x),
        );
        let is_near = self.with("Less", &square, 0.5);
        self.select(&is_near, &near, &far)
    }

    /// OpenVINO multiplies by the reciprocal, so a whole quotient could fall just short of itself.
    fn divide(&mut self, a: &Port, b: &Port) -> Port {
        let quotient = self.apply("Divide", &[a, b]);
        let nearest = self.unary("Round", r#"mode="half_to_even""#, &quotient);
        let product = self.apply("Multiply", &[&nearest, b]);
        let is_whole = self.apply("Equal", &[&product, a]);
        self.select(&is_whole, &nearest, &quotient)
    }

    /// OpenVINO takes a power of ±0.5 as a square root, which differs at -∞ and at -0.
    fn power(&mut self, base: &Port, exponent: &Port) -> Port {
        let (size, half) = (self.unary("Abs", "", base), self.unary("Abs", "", exponent));
        let is_root = self.with("Equal", &half, 0.5);
        let (is_zero, is_lowest) = (
            self.with("Equal", base, 0.0),
            self.with("Equal", base, f32::NEG_INFINITY),
        );
        let is_limit = self.apply("LogicalOr", &[&is_zero, &is_lowest]);
        let drops_sign = self.apply("LogicalAnd", &[&is_root, &is_limit]);
        let base = self.select(&drops_sign, &size, base);
        self.apply("Power", &[&base, exponent])
    }

    fn binary_step(&mut self, op: BinaryOp, a: &Port, b: &Port) -> Claimed {
        use BinaryOp::*;
        let kind = match (a.element, op) {
            (Type::Boolean, And) => "LogicalAnd",
            (Type::Boolean, Or) => "LogicalOr",
            (Type::Boolean, Xor) => "LogicalXor",
            (_, Add) => "Add",
            (_, Sub) => "Subtract",
            (_, Mul) => "Multiply",
            (Type::F32, Div) => return Ok(self.divide(a, b)),
            (Type::F32, Pow) => return Ok(self.power(a, b)),
            (_, Min | Max) => {
                let (low, high) = if op == Min { (a, b) } else { (b, a) };
                let mut takes_a = self.compare(CompareOp::Lt, low, high, false);
                if a.element == Type::F32 {
                    let is_nan = self.is_nan(a);
                    takes_a = self.apply("LogicalOr", &[&takes_a, &is_nan]);
                }
                return Ok(self.select(&takes_a, a, b));
            }
            _ => return Err(NO_SUCH_STEP.into()),
        };
        Ok(self.apply(kind, &[a, b]))
    }

    /// Unless they `round_safely`, two i32 that round to one f32 are told apart by their difference.
    fn compare(&mut self, op: CompareOp, a: &Port, b: &Port, round_safely: bool) -> Port {
        let kind = match op {
            CompareOp::Eq => "Equal",
            CompareOp::Ne => "NotEqual",
            CompareOp::Lt => "Less",
            CompareOp::Le => "LessEqual",
        };
        let (left, right) = (self.convert(a, Type::F32), self.convert(b, Type::F32));
        if a.element != Type::I32 || round_safely {
            return self.apply(kind, &[&left, &right]);
        }
        let exact = self.apply("Subtract", &[a, b]);
        let exact = self.convert(&exact, Type::F32);
        let rough = self.apply("Subtract", &[&left, &right]);
        let is_tie = self.apply("Equal", &[&left, &right]);
        let difference = self.select(&is_tie, &exact, &rough);
        self.with(kind, &difference, 0.0)
    }
}
