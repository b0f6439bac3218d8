//! What a run of the suite found.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

/// How many failures of one op are printed in full. Serialised reports hold them all.
const PRINTED_FAILURES: usize = 4;

/// How a case, or all the cases of an op, ran. Later variants are worse.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Route {
    /// The plugin had a kernel for everything that it was asked.
    #[default]
    Native,
    /// On the device, through a decomposition or a simpler form.
    Decomposed,
    /// At least in part on the host.
    Host,
    /// A device that runs only subgraphs left some of it to the host, so it was not checked there.
    Unclaimed,
    /// It failed.
    Wrong,
}

/// How many cases of one op took each [`Route`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpReport {
    /// The worst route that any of them took.
    pub route: Route,
    /// Cases that passed as [`Route::Native`].
    pub native: usize,
    /// Cases that passed as [`Route::Decomposed`].
    pub decomposed: usize,
    /// Cases that passed as [`Route::Host`].
    pub host: usize,
    /// Cases that were [`Route::Unclaimed`].
    pub unclaimed: usize,
    /// Cases that failed.
    pub wrong: usize,
}

/// A case that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// Its name, `op/dtype/label`.
    pub case: String,
    /// The call and its inputs.
    pub call: String,
    /// What was wrong.
    pub message: String,
    /// The command that runs this case alone, if the command line has the plugin.
    pub command: String,
    /// The environment variables that make a plugin's test run this case alone.
    pub environment: String,
}

/// The result of [`Suite::run`](crate::Suite::run). It prints as a table and a list of failures.
///
/// ```
/// use tensorport_conformance::{Route, Suite};
/// use tensorport_ndarray as _;
/// use tensorport_runtime::Device;
///
/// let report = Suite::new().cases(["softmax/f32/contiguous"]).run(&Device::open("ndarray")?)?;
/// assert_eq!(report.ops["softmax"].route, Route::Decomposed);
/// assert_eq!(report.on_host(), 0);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// How many cases passed.
    pub passed: usize,
    /// How many cases failed.
    pub failed: usize,
    /// How many cases were [`Route::Unclaimed`]. They count neither as passed nor as failed.
    pub unclaimed: usize,
    /// Each `op: reason` that a graph compiler gave for declining, and in how many cases.
    pub unclaimed_reasons: BTreeMap<String, usize>,
    /// Multi-gigabyte cases that the device had no room for, by name, each with its reason.
    pub skipped: BTreeMap<String, String>,
    /// The device's name.
    pub device: String,
    /// The seed of the random cases and inputs.
    pub seed: u64,
    /// How each op ran, by name.
    pub ops: BTreeMap<String, OpReport>,
    /// The cases that failed.
    pub failures: Vec<Failure>,
}

impl Report {
    /// How many cases passed with the host's help.
    pub fn on_host(&self) -> usize {
        self.ops.values().map(|op| op.host).sum()
    }

    pub(crate) fn count(&mut self, op: &str, route: Route) {
        let op = self.ops.entry(op.to_owned()).or_default();
        op.route = op.route.max(route);
        *match route {
            Route::Native => &mut op.native,
            Route::Decomposed => &mut op.decomposed,
            Route::Host => &mut op.host,
            Route::Unclaimed => &mut op.unclaimed,
            Route::Wrong => &mut op.wrong,
        } += 1;
        *match route {
            Route::Wrong => &mut self.failed,
            Route::Unclaimed => &mut self.unclaimed,
            _ => &mut self.passed,
        } += 1;
    }

    /// The report's last line.
    pub(crate) fn summary(&self) -> String {
        let Self {
            device,
            passed,
            failed,
            seed,
            ..
        } = self;
        let (host, skipped) = (self.on_host(), self.skipped.len());
        let unclaimed = match self.unclaimed {
            0 => String::new(),
            count => format!(", {count} unclaimed"),
        };
        format!(
            "{device}: {passed} passed ({host} on the host), {failed} failed, {skipped} skipped\
             {unclaimed}; seed {seed}"
        )
    }

    fn write_failures(&self, f: &mut fmt::Formatter<'_>, op: &str) -> fmt::Result {
        let of_op = |failure: &&Failure| failure.case.split('/').next() == Some(op);
        let mut failures = self.failures.iter().filter(of_op);
        for failure in failures.by_ref().take(PRINTED_FAILURES) {
            let Failure {
                case,
                call,
                message,
                command,
                environment,
            } = failure;
            writeln!(f, "\nFAILED {case}: {message}\n  call:  {call}")?;
            writeln!(
                f,
                "  rerun: {environment} cargo test\n  or, for a bundled plugin: {command}"
            )?;
        }
        let rest: Vec<_> = failures.map(|failure| failure.case.as_str()).collect();
        if rest.is_empty() {
            Ok(())
        } else {
            writeln!(f, "\nFAILED too: {}", rest.join(" "))
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The last column is only for devices that run nothing but subgraphs.
        let last = |cell: &dyn fmt::Display| match self.unclaimed {
            0 => String::new(),
            _ => format!("{cell:>11}"),
        };
        let heading = last(&"unclaimed");
        writeln!(
            f,
            "{:<25}{:<12}native  decomposed  host  wrong{heading}",
            "op", "route"
        )?;
        for (op, counts) in &self.ops {
            let OpReport {
                route,
                native,
                decomposed,
                host,
                wrong,
                ..
            } = counts;
            let unclaimed = last(&counts.unclaimed);
            writeln!(
                f,
                "{op:<25}{route:<12}{native:>6}{decomposed:>12}{host:>6}{wrong:>7}{unclaimed}"
            )?;
        }
        for (reason, count) in &self.unclaimed_reasons {
            writeln!(f, "UNCLAIMED in {count} cases, {reason}")?;
        }
        self.ops
            .keys()
            .try_for_each(|op| self.write_failures(f, op))?;
        for (case, reason) in &self.skipped {
            writeln!(f, "\nSKIPPED {case}: {reason}")?;
        }
        write!(f, "\n{}", self.summary())
    }
}
