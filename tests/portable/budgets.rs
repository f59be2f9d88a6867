//! Amounts, and how budgets, prices and tenants' settings are written.

use ragweir::internal::{Settings, Terms};
use ragweir::policy::Policy;
use ragweir_protocol::Amount;
use serde_json::json;

const POLICY: &str = "\
tenant: { value: acme }
time_zone: Europe/Berlin
prices:
  - { model: small*, input: 0.15, output: 0.60 }
limits:
  month: { spend: 50, each: month }
plans:
  pro: { month: { spend: 80 } }
routes: [{ name: ask, match: { path: /v1/ask }, limits: [month] }]
";

#[test]
fn amounts_are_exact() {
    let amount = |text| Amount::parse(text).unwrap();
    assert_eq!(amount("0.1") + amount("0.2"), amount("0.30"));
    assert_eq!(
        (amount("999999999999.999999999999") + amount(".000000000001")).to_string(),
        "1000000000000"
    );
    assert_eq!((amount("1") - amount("2")).to_string(), "0");
    for wrong in [
        "",
        ".",
        "-1",
        "+1",
        "1e3",
        "1,5",
        "1.2.3",
        "0.0000000000001",
        "NaN",
        "99999999999999999999",
    ] {
        assert_eq!(Amount::parse(wrong), None, "{wrong}");
    }
}

#[test]
fn budgets_are_read_as_people_type_them() {
    for (right, also) in [
        ("Europe/Berlin", "\" europe/berlin \""),
        ("each: month", "each: Month"),
        ("spend: 50", "spend: \"1_000.50\""),
        ("spend: 50", "spend: 0"),
        ("input: 0.15", "input: 1e-6"),
        ("{ spend: 80 }", "{ spend: 80, each: month }"),
        ("{ spend: 80 }", "unlimited"),
    ] {
        assert!(
            Policy::parse(&POLICY.replace(right, also)).is_ok(),
            "{also}"
        );
    }
}

#[test]
fn a_wrong_budget_or_price_is_refused_with_its_line() {
    for (right, wrong, expected) in [
        (
            "Europe/Berlin",
            "Europe/Bonn",
            ["line 2", "Europe/Bonn", "not a time zone"],
        ),
        (
            "input: 0.15",
            "input: -1",
            ["line 4", "prices[0].input", "not an amount"],
        ),
        (
            "input: 0.15",
            "input: 0.00000015",
            ["line 4", "too fine", "a million tokens"],
        ),
        (
            "0.60 }",
            "0.60 }\n  - { model: small-2*, input: 1 }",
            ["line 5", "prices[1].model", "move this one"],
        ),
        (
            "0.60 }",
            "0.60, tiers: { default: { input: 1 } } }",
            ["line 4", "tiers.default", "own price"],
        ),
        (
            "0.60 }",
            "0.60, tiers: { priority: { output: 1 } } }",
            ["line 4", "tiers.priority", "`input`"],
        ),
        (
            "0.60 }",
            "0.60, long_prompt: { above: 200k, input: 1 } }",
            ["line 4", "long_prompt.above", "200k"],
        ),
        (
            "0.60 }",
            "0.60, tools: { websearch: 0.01 } }",
            ["line 4", "websearch", "web_search"],
        ),
        (
            "each: month",
            "each: month, cached_input: 10%",
            ["line 6", "cached_input", "only `llm_tokens`"],
        ),
        (
            "spend: 50",
            "llm_tokens: 50, cached_input: 110%",
            ["line 6", "cached_input", "up to 100"],
        ),
        (
            "limits: [month]",
            "limits: [month], ask_for_usage: false",
            ["line 9", "ask_for_usage", "openai-chat"],
        ),
        ("spend: 50", "spend: $50", ["line 6", "$50", "no currency"]),
        (
            "spend: 50",
            "spend: \"12,50\"",
            ["line 6", "12,50", "with a point"],
        ),
        (
            ", each: month",
            "",
            ["line 6", "limits.month.spend", "each: month"],
        ),
        (
            "each: month",
            "each: year",
            ["line 6", "year", "day, week or month"],
        ),
        (
            "each: month",
            "each: month, burst: 9",
            ["line 6", "burst", "a budget has no burst"],
        ),
        (
            "spend: 50",
            "requests: 5/min",
            ["line 6", "requests", "a plain number"],
        ),
        (
            "spend: 50",
            "concurrent: 5",
            ["line 6", "concurrent", "remove `each`"],
        ),
        (
            "{ spend: 80 }",
            "{ spend: 80, each: day }",
            ["line 8", "plans.pro.month.each", "belongs to the limit"],
        ),
        (
            "{ spend: 80 }",
            "{ requests: 80 }",
            ["line 8", "plans.pro.month", "write `spend`"],
        ),
        (
            "\n  - { model: small*, input: 0.15, output: 0.60 }",
            " []",
            ["line 5", "limits.month", "add `prices`"],
        ),
    ] {
        let error = Policy::parse(&POLICY.replace(right, wrong))
            .unwrap_err()
            .to_string();
        assert!(
            expected.iter().all(|part| error.contains(part)),
            "{wrong}: {error}"
        );
    }
}

#[test]
fn settings_win_over_the_policy_and_what_no_longer_fits_it_is_left_out() {
    let terms = json!({
        "limits": {"month": {"spend": 1, "each": "month"}},
        "plans": {"asked": {"month": {"spend": 2}}, "pro": {"month": {"spend": 3}}, "bare": {}},
        "tenants": {"named": {"month": {"spend": 4}}},
    });
    let terms = Terms::parse(&terms.to_string()).unwrap();
    for (tenant, settings, expected) in [
        ("acme", json!({}), Some(2)),
        ("acme", json!({"plan": "pro"}), Some(3)),
        ("acme", json!({"plan": "bare"}), Some(1)),
        ("named", json!({"plan": "bare"}), Some(4)),
        ("named", json!({"plan": "pro"}), Some(3)),
        (
            "named",
            json!({"plan": "pro", "limits": {"month": {"spend": 5}}}),
            Some(5),
        ),
        ("acme", json!({"limits": {"month": "unlimited"}}), None),
        (
            "acme",
            json!({"limits": {"month": {"requests": 5}, "gone": "unlimited"}, "later": 1}),
            Some(2),
        ),
    ] {
        let quota = Settings::read(&settings.to_string(), &terms.limits).quota(
            &terms.limits[0],
            tenant,
            Some("asked"),
        );
        assert_eq!(
            quota.map(|quota| quota.budget.whole),
            expected,
            "{tenant} {settings}"
        );
    }
}
