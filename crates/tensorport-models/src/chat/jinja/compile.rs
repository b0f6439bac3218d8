//! Compiles a template to MiniJinja's instructions, with Python's operators in place of its own.

use super::calls::{Result, invalid};
use super::source::{self, Literals};
use super::{ENVIRONMENT, macros, methods};
use minijinja::machinery::Instruction::*;
use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions};
use minijinja::{AutoEscape, Value};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

struct Code<'a> {
    main: Instructions<'a>,
    blocks: BTreeMap<&'a str, Instructions<'a>>,
}

self_cell::self_cell! {
    struct Compiled {
        owner: String,
        #[covariant]
        dependent: Code,
    }
}

/// A template that is ready to run.
pub(crate) struct Program {
    compiled: Compiled,
    pub(crate) literals: Literals,
}

impl Program {
    pub(crate) fn compile(source: &str) -> Result<Self> {
        let compiled = Compiled::try_new(source::translate(source)?, |source| compile(source))?;
        Ok(Self {
            literals: Literals::of(compiled.borrow_owner())?,
            compiled,
        })
    }

    pub(crate) fn source(&self) -> &str {
        self.compiled.borrow_owner()
    }

    /// One unit of `fuel` pays for an instruction, or for 64 bytes of a string.
    pub(crate) fn run(&self, variables: Value, fuel: u64) -> Result<String> {
        let (mut jinja, mut text) = (ENVIRONMENT.clone(), String::new());
        jinja.set_fuel(Some(fuel));
        let Code { main, blocks } = self.compiled.borrow_dependent();
        let run = || {
            let out = &mut machinery::make_string_output(&mut text);
            machinery::eval(&jinja, main, variables, blocks, out, AutoEscape::None).map(drop)
        };
        // A model's files can hold anything, and MiniJinja does not promise never to panic.
        catch_unwind(AssertUnwindSafe(run))
            .map_err(|_| invalid("the template cannot be run"))??;
        Ok(text)
    }
}

fn compile(source: &str) -> Result<Code<'_>> {
    const NAME: &str = "template";
    let mut generator = CodeGenerator::new(NAME, source);
    generator.compile_stmt(&machinery::parse(source, NAME, source::syntax()?)?);
    let (main, blocks) = generator.finish();
    let blocks = blocks
        .iter()
        .map(|(&name, block)| Ok((name, rewrite(block)?)));
    Ok(Code {
        main: rewrite(&main)?,
        blocks: blocks.collect::<Result<_>>()?,
    })
}

fn rewrite<'a>(code: &Instructions<'a>) -> Result<Instructions<'a>> {
    let old = Vec::from_iter((0..).map_while(|index| code.get(index)));
    check_jumps(&old)?;
    let bindings = macros::bindings(&old)?;
    let mut new = Instructions::new(code.name(), code.source());
    // Where each old instruction has gone, and then where the last one ends.
    let mut moved = vec![0];
    for index in 0..old.len() {
        let line = code.get_line(index as u32).unwrap_or(0) as u16;
        let mut end = 0;
        let unwrap = bindings.contains(&index).then(|| apply("(argument)", 1));
        for step in unwrap.into_iter().chain(in_python(&old, index)) {
            end = new.add_with_line(step, line) + 1;
        }
        moved.push(end);
    }
    for index in 0..moved[old.len()] {
        if let Some(
            Jump(target)
            | JumpIfFalse(target)
            | JumpIfFalseOrPop(target)
            | JumpIfTrueOrPop(target)
            | Iterate(target)
            | BuildMacro(_, target, _),
        ) = new.get_mut(index)
        {
            *target = moved[*target as usize];
        }
    }
    Ok(new)
}

/// MiniJinja would leave a block's scope open, or lose the text that follows it.
fn check_jumps(code: &[&Instruction<'_>]) -> Result<()> {
    let mut starts = Vec::new();
    for (end, instruction) in code.iter().enumerate() {
        match instruction {
            PushWith | BeginCapture(_) => starts.push(end),
            PopFrame | EndCapture => {
                let block = starts.pop().unwrap_or(end)..=end;
                let leaves = |it: &&_| matches!(it, Jump(to) if !block.contains(&(*to as usize)));
                if code[block.clone()].iter().any(leaves) {
                    return Err(invalid(
                        "`break` and `continue` cannot leave a `with` or `set` block",
                    ));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn apply(filter: &'static str, operands: u16) -> Instruction<'static> {
    ApplyFilter(filter, Some(operands), !0)
}

/// What takes an instruction's place. The filters are those of `operators.rs` and `macros.rs`.
fn in_python<'a>(code: &[&Instruction<'a>], index: usize) -> Vec<Instruction<'a>> {
    let follows_method_name =
        matches!(code[..index], [.., LoadConst(key)] if key.as_str().is_some_and(methods::exists));
    match code[index].clone() {
        Add => vec![apply("+", 2)],
        Rem => vec![apply("%", 2)],
        StringConcat => vec![apply("~", 2)],
        Lt => vec![apply("<", 2)],
        Lte => vec![apply("<=", 2)],
        Gt => vec![apply(">", 2)],
        Gte => vec![apply(">=", 2)],
        In => vec![apply("(in)", 2)],
        Mul => vec![Mul, apply("(product)", 1)],
        Slice => vec![Slice, apply("(slice)", 1)],
        GetAttr(name) if methods::exists(name) => vec![LoadConst(name.into()), apply(".", 2)],
        GetItem if follows_method_name => vec![apply("[]", 2)],
        store @ SetAttr(_) => vec![Swap, apply("(stored)", 1), Swap, store],
        start @ (PushLoop(_) | FastRecurse) => vec![apply("(for)", 1), start],
        build @ BuildMacro(..) => vec![build, apply("(macro)", 1)],
        // MiniJinja's macros miss an outer variable that they also set, as in `set n = n + 1`.
        GetClosure if let [_, _, BuildMacro(_, start, _), ..] = code[index..] => {
            let reads = code[*start as usize..index]
                .iter()
                .filter_map(|it| match it {
                    Lookup(name) => Some(Enclose(name)),
                    _ => None,
                });
            reads.chain([GetClosure]).collect()
        }
        // With nothing to cycle through, `loop.cycle()` would divide by zero.
        CallMethod("cycle", Some(1)) => vec![CallMethod("cycle()", Some(1))],
        other => vec![other],
    }
}
