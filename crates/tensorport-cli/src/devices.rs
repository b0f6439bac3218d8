//! `tensorport devices`

use crate::output::{print_json, print_line};
use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use std::collections::BTreeMap;
use tensorport::{DType, DTypeSupport, Device, FoundDevice, UnavailablePlugin};

#[derive(Serialize)]
struct Listing<'a> {
    devices: Vec<Entry<'a>>,
    unavailable: &'a [UnavailablePlugin],
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    found: &'a FoundDevice,
    auto: bool,
    dtypes: BTreeMap<DType, DTypeSupport>,
}

pub fn run(json: bool) -> Result<()> {
    let (list, auto) = (Device::list(), Device::auto());
    let devices = list.devices.iter().map(|found| Entry {
        found,
        auto: auto
            .as_ref()
            .is_ok_and(|device| *device.name() == found.name),
        dtypes: DType::ALL
            .iter()
            .map(|&dtype| (dtype, found.info.support(dtype)))
            .collect(),
    });
    let listing = Listing {
        devices: devices.collect(),
        unavailable: &list.unavailable,
    };
    if json {
        return print_json(&listing);
    }
    let mut lines: Vec<String> = listing.devices.iter().flat_map(Entry::lines).collect();
    if let Err(error) = auto {
        lines.push(format!("\n`auto` opens no device: {error}"));
    }
    if !list.unavailable.is_empty() {
        lines.push("\nUnavailable:".into());
    }
    lines.extend(
        list.unavailable
            .iter()
            .map(|it| format!("{:<9} {}", it.plugin, it.reason)),
    );
    print_line(lines.join("\n"))
}

impl Entry<'_> {
    fn lines(&self) -> Vec<String> {
        let FoundDevice {
            name,
            info,
            same_as,
            ..
        } = self.found;
        let memory = info
            .memory
            .map_or(String::new(), |bytes| format!(", {}", HumanBytes(bytes)));
        let chosen = if self.auto { "  <- auto" } else { "" };
        let title = format!("{} ({}{memory}){chosen}", info.description, info.class);

        let supports = [
            DTypeSupport::Native,
            DTypeSupport::Emulated,
            DTypeSupport::Host,
        ];
        let groups = supports.into_iter().filter_map(|support| {
            let dtypes = self.dtypes.iter().filter(|&(_, &it)| it == support);
            let names: Vec<_> = dtypes.map(|(dtype, _)| dtype.name()).collect();
            (!names.is_empty()).then(|| format!("{support}: {}", names.join(" ")))
        });
        let dtypes: Vec<_> = groups
            .chain([format!("prefers {}", info.preferred_float)])
            .collect();
        let twin = same_as
            .as_ref()
            .map(|other| format!("the same card as {other}"));
        let details = [dtypes.join("; ")]
            .into_iter()
            .chain(twin)
            .chain(info.notes.clone());
        let heading = format!("{:<9} {title}", name.to_string());
        [heading]
            .into_iter()
            .chain(details.map(|line| format!("{:<9} {line}", "")))
            .collect()
    }
}
