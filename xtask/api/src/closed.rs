//! Lists that break programs by growing: the members that must all be matched, given or implemented.

use serde_json::Value;

/// One line for each such list in a crate's rustdoc JSON.
pub fn lines(docs: &Value) -> Vec<String> {
    let items = docs["index"].as_object().into_iter().flat_map(|index| index.values());
    let line = |item: &Value| {
        let path = docs["paths"][item["id"].to_string()]["path"].as_array()?;
        let names = path.iter().filter_map(Value::as_str);
        let name = Vec::from_iter(names.filter(|name| name.starts_with(char::is_uppercase)));
        let members = members(item)?.iter().map(|id| &docs["index"][id.to_string()]);
        let required = members.filter(|member| member["inner"]["function"]["has_body"] != true);
        let mut members = Vec::from_iter(required.filter_map(|member| member["name"].as_str()));
        members.sort_unstable();
        Some(format!("closed {} {{ {} }}", name.join("::"), members.join(", ")))
    };
    items.filter(|item| item["crate_id"] == 0).filter_map(line).collect()
}

fn members(item: &Value) -> Option<&[Value]> {
    if item["attrs"].as_array()?.iter().any(|attribute| attribute == "non_exhaustive") {
        return None;
    }
    let inner = &item["inner"];
    if inner["variant"]["kind"] == "plain" || inner["struct"]["kind"] == "unit" {
        return Some(&[]);
    }
    let fields = [&inner["struct"]["kind"]["plain"], &inner["variant"]["kind"]["struct"]];
    let public = fields.into_iter().find(|it| it["has_stripped_fields"] == false);
    let others = || inner["enum"]["variants"].as_array().or(inner["trait"]["items"].as_array());
    public.map_or_else(others, |it| it["fields"].as_array()).map(Vec::as_slice)
}
