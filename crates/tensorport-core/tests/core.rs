//! Layouts, facts, names and scalars, against independent statements of what they should do.

use std::collections::HashSet;
use tensorport_core::op::{BinaryOp, Program, Step, UnaryOp};
use tensorport_core::{
    Bindings, Content, DType, DeviceFact, DeviceName, Dim, Element, Error, Layout, Op, Origin,
    Result, Scalar, TensorFact, broadcast_shapes, merge_axes,
};

fn positions(layout: &Layout) -> Vec<usize> {
    layout.positions().collect()
}

/// Views of a [2, 3, 4] buffer, two or three operations deep.
fn views() -> Result<Vec<Layout>> {
    let operations: [fn(&Layout) -> Result<Layout>; 7] = [
        |it| Ok(it.clone()),
        |it| it.permute(&Vec::from_iter((0..it.rank()).rev())),
        |it| it.flip(1),
        |it| it.slice(2, 1..it.shape()[2], 2),
        |it| it.slice(0, 0..1, 1),
        |it| it.broadcast_to(&[&[2], it.shape()].concat()),
        |it| it.windows(1, it.shape()[1].min(2), 1),
    ];
    let mut views = vec![Layout::dense(&[2, 3, 4])?];
    for _ in 0..3 {
        views = views
            .iter()
            .flat_map(|view| operations.iter().filter_map(|apply| apply(view).ok()))
            .collect();
    }
    Ok(views)
}

#[test]
fn a_view_visits_the_positions_that_it_should() -> Result<()> {
    let matrix = Layout::dense(&[2, 3])?;
    assert_eq!(positions(&matrix.permute(&[1, 0])?), [0, 3, 1, 4, 2, 5]);
    assert_eq!(positions(&matrix.flip(1)?.slice(1, 0..3, 2)?), [2, 0, 5, 3]);
    assert_eq!(
        positions(&matrix.slice(0, 1..2, 1)?.broadcast_to(&[2, 3])?),
        [3, 4, 5, 3, 4, 5]
    );
    assert_eq!(
        positions(&matrix.windows(1, 2, 1)?),
        [0, 1, 1, 2, 3, 4, 4, 5]
    );
    assert!(Layout::new(&[2], &[-1], 0).is_err() && Layout::dense(&[1; 65]).is_err());
    Ok(())
}

#[test]
fn what_a_layout_says_of_itself_is_true_of_its_positions() -> Result<()> {
    for view in views()?.into_iter().filter(|view| view.numel() > 0) {
        let visited = positions(&view);
        let ends = visited
            .iter()
            .min()
            .copied()
            .zip(visited.iter().max().map(|last| last + 1));
        assert_eq!(ends, Some((view.span().start, view.span().end)), "{view:?}");
        assert_eq!(
            view.is_contiguous(),
            visited
                .iter()
                .copied()
                .eq(view.offset()..view.offset() + visited.len())
        );
        assert!(
            view.may_overlap() || HashSet::<&usize>::from_iter(&visited).len() == visited.len(),
            "{view:?}"
        );

        let mut merged = view.clone();
        assert_eq!(
            merge_axes(&mut [&mut merged], 0..view.rank()),
            merged.rank()
        );
        assert_eq!(positions(&merged), visited, "{view:?}");
    }
    Ok(())
}

#[test]
fn a_reshape_is_a_view_exactly_when_strides_can_express_it() -> Result<()> {
    for view in views()?.into_iter().filter(|view| view.numel() > 0) {
        let visited = positions(&view);
        for rows in (1..=visited.len()).filter(|rows| visited.len().is_multiple_of(*rows)) {
            let shape = [rows, visited.len() / rows];
            let step = |by: usize| {
                visited
                    .get(by)
                    .map_or(0, |&next| next as isize - visited[0] as isize)
            };
            let only_candidate = Layout::new(&shape, &[step(shape[1]), step(1)], visited[0]);
            let expressible = only_candidate.is_ok_and(|layout| positions(&layout) == visited);
            let reshaped = view.reshape(&shape)?.as_ref().map(positions);
            assert_eq!(
                reshaped,
                expressible.then(|| visited.clone()),
                "{view:?} as {shape:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn broadcasting_follows_numpy_and_merges_to_the_lowest_rank() -> Result<()> {
    assert_eq!(broadcast_shapes("add", &[3, 1, 2], &[5, 1])?, [3, 5, 2]);
    assert_eq!(broadcast_shapes("add", &[1], &[0])?, [0]);
    assert!(matches!(
        broadcast_shapes("add", &[2], &[0]),
        Err(Error::ShapeMismatch { op: "add", .. })
    ));

    let cases: [(&[usize], &[isize]); 5] = [
        (&[2, 3, 4], &[1]),
        (&[], &[0]),
        (&[4], &[0, 1]),
        (&[2, 3, 1], &[1, 0]),
        (&[2, 1, 4], &[4, 0, 1]),
    ];
    for (shape, strides) in cases {
        let (mut output, mut input) = (
            Layout::dense(&[2, 3, 4])?,
            Layout::dense(shape)?.broadcast_to(&[2, 3, 4])?,
        );
        merge_axes(&mut [&mut output, &mut input], 0..3);
        assert_eq!(input.strides(), strides, "{shape:?}");
    }
    Ok(())
}

#[test]
fn facts_parse_print_unify_and_serialise() -> Result<()> {
    let fact = |text: &str| text.parse::<TensorFact>();
    let declared = fact(" batch , 128,Float32")?;
    assert_eq!(
        (declared.to_string(), fact("bool")?.dims().len()),
        ("batch,128,f32".into(), 0)
    );
    assert!(
        ["", "2,3", "2,,f32", "-1,f32", "a b,f32"]
            .iter()
            .all(|text| fact(text).is_err())
    );
    assert!(
        declared
            .bytes(&Bindings::new())
            .unwrap_err()
            .to_string()
            .contains("`batch`")
    );

    assert!(declared != fact("4,128,f32")? && declared.is_compatible(&fact("4,128,f32")?));
    assert_eq!(fact("n,n,f32")?.unify(&fact("m,3,f32")?)?, fact("3,3,f32")?);
    let clash = fact("n,n,f32")?
        .unify(&fact("2,3,f32")?)
        .unwrap_err()
        .to_string();
    assert_eq!(
        clash,
        "fact: expected n,n,f32, found 2,3,f32: dimension 1 is 3, not n = 2"
    );

    let uniform = |value: f64| {
        declared
            .clone()
            .with_content(Content::Uniform(value.into()))
    };
    assert_eq!(
        declared
            .clone()
            .with_content(Content::Constant)
            .unify(&uniform(7.0))?,
        uniform(7.0)
    );
    assert!(!uniform(7.0).is_compatible(&uniform(8.0)));
    assert_eq!(
        HashSet::from([uniform(f64::NAN), uniform(f64::NAN), declared.clone()]).len(),
        2
    );
    assert_eq!(
        serde_json::from_str(&serde_json::to_string(&uniform(7.0)).unwrap()).ok(),
        Some(uniform(7.0))
    );
    Ok(())
}

#[test]
fn dims_are_polynomials_that_print_parse_and_divide() -> Result<()> {
    let dim = |text: &str| text.parse::<Dim>();
    let area = &dim("n + 1")? * &dim("2*n-2")?;
    assert_eq!(
        (area.to_string(), &area),
        ("2*n*n-2".into(), &dim(&area.to_string())?)
    );
    assert_eq!(area.evaluate(&Bindings::new().with("n", 3)), Some(16));
    assert_eq!(area.evaluate(&Bindings::new().with("n", 0)), None);
    assert_eq!(dim("n+4")?.checked_sub(&dim("n")?), Some(4.into()));
    assert_eq!(dim("n")?.checked_sub(&dim("n+1")?), None);
    assert_eq!(
        dim("6*a*b+2*a")?.exact_div(&dim("2*a")?),
        Some(dim("3*b+1")?)
    );
    assert_eq!(
        (
            dim("3*a")?.exact_div(&2.into()),
            dim("a")?.exact_div(&0.into())
        ),
        (None, None)
    );
    assert_eq!(area.exact_div(&dim("n-1")?), Some(dim("2*n+2")?));
    assert_eq!(area.exact_div(&dim("n+2")?), None);
    let sums: Vec<Dim> = (0..40)
        .map(|it| dim(&format!("a{it}+1")))
        .collect::<Result<_>>()?;
    assert_eq!(sums.iter().product::<Dim>(), usize::MAX.into());

    let joined: TensorFact = "n,2*n+1,f32".parse()?;
    assert!(
        joined.is_compatible(&"3,7,f32".parse()?) && !joined.is_compatible(&"3,8,f32".parse()?)
    );
    assert_eq!(
        serde_json::to_string(&joined.dims()).unwrap(),
        r#"["n","2*n+1"]"#
    );
    Ok(())
}

#[test]
fn a_device_fact_is_checked_and_shows_its_origin_but_no_value() -> Result<()> {
    let fact = "n,f32"
        .parse::<TensorFact>()?
        .with_content(Content::Uniform(777.into()));
    let (card, other): (DeviceName, DeviceName) = ("cuda:0".parse()?, "cuda:1".parse()?);
    let uploaded = DeviceFact::new(fact.clone(), card.clone(), Origin::FromHost)?;
    assert_eq!(uploaded.to_string(), "FromHost(n,f32 on cuda:0)");
    assert!(!format!("{uploaded:?}").contains("777"));
    assert!(DeviceFact::new(fact.clone(), card.clone(), Origin::FromDevice).is_err());
    assert!(DeviceFact::new(fact.clone(), "auto".parse()?, Origin::FromHost).is_err());

    let computed = DeviceFact::new("3,f32".parse()?, "cuda".parse()?, Origin::FromDevice)?;
    assert!(computed != uploaded && computed.is_compatible(&uploaded));
    assert_eq!(uploaded.clone().into_fact_on(&card)?, fact);
    assert!(matches!(
        uploaded.clone().into_fact_on(&other),
        Err(Error::DeviceMismatch { .. })
    ));

    let json = serde_json::to_string(&uploaded).unwrap();
    assert_eq!(serde_json::from_str(&json).ok(), Some(uploaded));
    assert!(serde_json::from_str::<DeviceFact>(&json.replace("FromHost", "FromDevice")).is_err());
    Ok(())
}

#[test]
fn names_forgive_spaces_and_case_and_serialise_as_text() -> Result<()> {
    let name: DeviceName = " CUDA : 1 ".parse()?;
    assert_eq!(serde_json::to_string(&name).unwrap(), r#""cuda:1""#);
    assert_eq!(serde_json::from_str(r#""Cuda:1""#).ok(), Some(name));
    assert!(
        ["", ":0", "cuda:", "cuda:-1", "cuda:0:0", "cu da"]
            .iter()
            .all(|text| text.parse::<DeviceName>().is_err())
    );
    for &dtype in DType::ALL {
        assert_eq!(dtype.to_string().to_uppercase().parse(), Ok(dtype));
    }
    Ok(())
}

#[test]
fn scalar_instructions_are_defined_everywhere() {
    assert_eq!(
        [
            7.binary(BinaryOp::Div, 0),
            i32::MIN.binary(BinaryOp::Rem, -1),
            3.binary(BinaryOp::Pow, 19)
        ],
        [0, 0, 1162261467]
    );
    assert_eq!(
        [
            (-8i8).binary(BinaryOp::Shr, 9),
            1i8.binary(BinaryOp::Shl, -1),
            (-1i8).binary(BinaryOp::Pow, -3)
        ],
        [-1, 0, -1]
    );
    assert_eq!(
        (200u8.binary(BinaryOp::Shr, 8), i8::MIN.unary(UnaryOp::Abs)),
        (0, i8::MIN)
    );
    assert!(
        1f32.binary(BinaryOp::Max, f32::NAN).is_nan()
            && f32::NAN.binary(BinaryOp::Min, 1.0).is_nan()
    );
    assert_eq!(
        [f32::NAN, -10.3, 1e9].map(Element::cast::<i8>),
        [0, -10, 127]
    );
    assert_eq!(Scalar::from(-1i8).cast(DType::U16).to_bits(), 0xFFFF);
}

#[test]
fn a_program_is_checked_even_when_it_is_deserialised() -> Result<()> {
    let negate = |dtype, operand| {
        Program::new(vec![
            (Step::Input(0), dtype),
            (Step::Unary(UnaryOp::Neg, operand), dtype),
        ])
    };
    assert!(
        negate(DType::F32, 1).is_err()
            && negate(DType::BF16, 0).is_err()
            && Program::new(Vec::new()).is_err()
    );
    let op = Op::Map(negate(DType::F32, 0)?);
    let json = serde_json::to_string(&op).unwrap();
    assert_eq!(serde_json::from_str(&json).ok(), Some(op));
    assert!(serde_json::from_str::<Op>(&json.replace("f32", "bool")).is_err());
    Ok(())
}

#[test]
fn a_buffer_keeps_any_dtype() {
    for &dtype in DType::ALL.iter() {
        assert_eq!(tensorport_core::Buffer::new(dtype, 1, ()).dtype(), dtype);
    }
}

#[test]
fn a_rounded_quotient_has_one_form_and_the_right_value() {
    let dim = |text: &str| text.parse::<Dim>().unwrap();
    for (text, form) in [
        ("floor((h-1)/2)+1", "floor((h+1)/2)"),
        ("floor((floor((h+1)/2)+1)/2)", "floor((h+3)/4)"),
        ("floor((6*h+5)/4)", "floor(h/2)+h+1"),
        ("floor((4*h+3)/2)", "2*h+1"),
        ("floor(h/2) * floor((h*w)/3)", "floor(h/2)*floor((h*w)/3)"),
    ] {
        assert_eq!(dim(text).to_string(), form);
        assert_eq!(dim(form), dim(text));
    }
    for (scale, offset, first, second) in
        [(1, 0, 2, 3), (3, -2, 4, 2), (-5, 90, 3, 4), (6, 1, 4, 6)]
    {
        let inner = dim(&format!("{offset}{scale:+}*h"))
            .div_floor(first)
            .unwrap();
        let outer = (&inner + &dim("h+1")).div_floor(second).unwrap();
        for h in 1..=18 {
            let expected = ((scale * h as i64 + offset) as usize / first + h + 1) / second;
            let bindings = Bindings::new().with("h", h);
            assert_eq!(outer.evaluate(&bindings), Some(expected), "{outer} at {h}");
        }
    }
    let narrow = Bindings::new().with("w", 4);
    assert_eq!(narrow.resolve(&dim("floor((h*w)/2)")), dim("2*h"));
    assert!(dim("floor((h+1)/2)").is_positive() && !dim("floor(h/2)").is_positive());
    let deep = format!("{}h{}", "floor((2*".repeat(9999), ")/3)".repeat(9999));
    for text in ["floor(h/0)", "floor(h/2", "floor(h)", "h+", &deep] {
        assert!(text.parse::<Dim>().is_err());
    }
}
