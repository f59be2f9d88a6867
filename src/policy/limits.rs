//! Limits, and the plans and tenants that change their amounts.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use ragweir_protocol::{Amount, Period, is_tenant_name};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::{Fault, Location, choose, wrong};
use super::mode::Mode;
use super::queue::Queue;
use super::source::Source;
use super::values::{Decimal, Each, LARGEST_COUNT, Name, Portion, Rate, RateOrCount, read_as};

/// A limit gives each tenant a bucket, or with `each` a budget. Write exactly one of `requests`,
/// `llm_tokens`, `spend` and `concurrent`.
#[derive(Clone, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Limit")
)]
#[serde(deny_unknown_fields)]
pub struct WrittenLimit {
    /// How many requests may be made. Hits count too.
    requests: Option<RateOrCount>,
    /// How many LLM tokens may be used. Only calls to the backend use any.
    llm_tokens: Option<RateOrCount>,
    /// How much money may be spent, by the policy's `prices`. It needs `each`.
    spend: Option<Decimal>,
    /// Makes it a budget, which starts afresh at midnight, on Monday or on the first of the month. Its
    /// amount is then a plain number.
    each: Option<Each>,
    /// You are warned when so much of a budget is spent. One with a `per` gives no warnings. Default: `80%`.
    warn_at: Option<Portion>,
    /// How many calls to the backend may be open at once.
    concurrent: Option<NonZeroU64>,
    /// The size of the bucket, at most 10^12. A `concurrent` limit has none. Default: the rate's
    /// count.
    burst: Option<NonZeroU64>,
    /// What a token that the provider read from its own cache counts for in `llm_tokens`. Default: `100%`.
    cached_input: Option<Portion>,
    /// Gives each value of this a bucket of its own. Requests that lack it, or give it twice, share
    /// one.
    per: Option<Source>,
    /// Makes one bucket for all tenants together. Default: `false`.
    #[serde(default)]
    all_tenants: bool,
    queue: Option<Queue>,
    /// Only under `plans` and `tenants`: a tenant's part of a queue that all tenants share, relative to
    /// the others'. Default: `1`.
    weight: Option<NonZeroU32>,
}

/// Replaces a limit's amount and burst.
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename_all = "snake_case")
)]
pub enum Override {
    Unlimited,
    #[cfg_attr(feature = "schema", schemars(untagged))]
    Amount(WrittenLimit),
}

impl<'de> Deserialize<'de> for Override {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(word) if word.trim().eq_ignore_ascii_case("unlimited") => {
                Ok(Self::Unlimited)
            }
            amount @ Value::Object(_) => read_as(amount).map(Self::Amount),
            _ => {
                let fix = "write unlimited, or an amount like { requests: 600/min }";
                Err(serde::de::Error::custom(wrong("not an amount", fix)))
            }
        }
    }
}

pub type WrittenOverrides = BTreeMap<String, BTreeMap<String, Override>>;

/// The one amount that a limit has. [`Unit`] is the same choice without the number.
#[derive(Clone, Copy, strum::EnumDiscriminants)]
#[strum_discriminants(name(Unit), vis(pub), derive(strum::IntoStaticStr))]
#[strum_discriminants(strum(serialize_all = "snake_case"), doc = "What a limit counts.")]
enum WrittenAmount {
    Requests(RateOrCount),
    LlmTokens(RateOrCount),
    Spend(Decimal),
    Concurrent(NonZeroU64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quota {
    /// `None` for concurrency, and for a budget.
    pub rate: Option<Rate>,
    pub burst: u64,
    pub budget: Amount,
    pub weight: Option<NonZeroU32>,
}

impl Quota {
    pub fn per_second(&self) -> f64 {
        self.rate
            .map_or(0.0, |rate| rate.count as f64 / rate.seconds as f64)
    }
}

#[derive(Debug)]
pub struct Limit {
    pub name: Name,
    pub unit: Unit,
    pub per: Option<Source>,
    pub all_tenants: bool,
    /// Makes it a budget.
    pub each: Option<Period>,
    pub queue: Option<Queue>,
    cached_input: Option<Portion>,
    /// Only for a budget that gives warnings.
    pub warn_at: Option<Portion>,
    pub standard: Quota,
    /// `None` is unlimited.
    plans: BTreeMap<String, Option<Quota>>,
    tenants: BTreeMap<String, Option<Quota>>,
}

impl Limit {
    /// `None` is unlimited.
    pub fn quota(&self, tenant: &str, plan: Option<&str>) -> Option<Quota> {
        let chosen = self.tenants.get(tenant).or_else(|| self.plans.get(plan?));
        chosen.copied().unwrap_or(Some(self.standard))
    }

    /// What so many LLM tokens count for, of which some came from the provider's cache.
    pub fn weigh(&self, tokens: u64, cached: u64) -> u64 {
        let counted = self
            .cached_input
            .map_or(cached, |portion| portion.of(cached));
        tokens.saturating_sub(cached - counted)
    }

    /// The id of its bucket or budget, if it has no `per` and is enforced.
    pub fn plain_id(name: &str) -> Vec<u8> {
        [name.as_bytes(), &[Mode::Enforce.rules().bucket_mark]].concat()
    }

    /// The name in a [`Self::plain_id`].
    pub fn name_in(id: &[u8]) -> Option<&str> {
        str::from_utf8(id.strip_suffix(&[Mode::Enforce.rules().bucket_mark])?).ok()
    }

    /// `None` if the plan leaves this limit as it is.
    pub fn of_plan(&self, plan: &str) -> Option<Option<Quota>> {
        self.plans.get(plan).copied()
    }

    pub fn has_plans(&self) -> bool {
        !self.plans.is_empty()
    }

    /// The quota that an override gives in place of the standard one. `None` is unlimited.
    pub(super) fn replacement(
        &self,
        written: &Override,
        at: Location,
    ) -> Result<Option<Quota>, Fault> {
        let Override::Amount(amount) = written else {
            return Ok(None);
        };
        let fix = "define another limit; only the amount and the burst can be replaced";
        let same_buckets = amount.per.is_none() && !amount.all_tenants;
        at.require(
            same_buckets,
            "`per` and `all_tenants` belong to the limit",
            fix,
        )?;
        at.field("queue").require(
            amount.queue.is_none(),
            "the queue belongs to the limit",
            "remove it",
        )?;
        let problem = "this belongs to the limit";
        (at.field("cached_input")).require(amount.cached_input.is_none(), problem, "remove it")?;
        at.field("warn_at")
            .require(amount.warn_at.is_none(), problem, "remove it")?;
        if let Some(weight) = amount.weight {
            let is_contested = self.queue.is_some() && self.all_tenants;
            let fix = "give the limit a `queue` and `all_tenants: true`, or remove this";
            at.field("weight").require(
                is_contested,
                "tenants do not queue against each other here",
                fix,
            )?;
            if amount.amounts().is_empty() && amount.burst.is_none() && amount.each.is_none() {
                return Ok(Some(Quota {
                    weight: Some(weight),
                    ..self.standard
                }));
            }
        }
        let problem = "all tenants share this limit's bucket, so it has one size";
        let fix =
            "write unlimited to exempt them, or give them a `weight` in its queue, or remove this";
        at.require(!self.all_tenants || self.per.is_some(), problem, fix)?;
        let same_period = amount.each.is_none_or(|each| Some(each.0) == self.each);
        at.field("each")
            .require(same_period, "the period belongs to the limit", "remove it")?;
        let fix = format!("write `{}`", <&str>::from(self.unit));
        let same_unit = Unit::from(amount.amount(&at)?) == self.unit;
        at.require(same_unit, "the limit counts something else", &fix)?;
        Ok(Some(Quota {
            weight: amount.weight,
            ..amount.quota(self.each.is_some(), &at)?
        }))
    }
}

impl WrittenLimit {
    fn amounts(&self) -> Vec<WrittenAmount> {
        let amounts = [
            self.requests.map(WrittenAmount::Requests),
            self.llm_tokens.map(WrittenAmount::LlmTokens),
            self.spend.map(WrittenAmount::Spend),
            self.concurrent.map(WrittenAmount::Concurrent),
        ];
        amounts.into_iter().flatten().collect()
    }

    fn amount(&self, at: &Location) -> Result<WrittenAmount, Fault> {
        let [amount] = self.amounts()[..] else {
            let fix = "give exactly one of requests, llm_tokens, spend and concurrent";
            return Err(wrong("not one amount", fix).at(at.clone()));
        };
        Ok(amount)
    }

    fn quota(&self, is_budget: bool, at: &Location) -> Result<Quota, Fault> {
        use WrittenAmount::{Concurrent, LlmTokens, Requests, Spend};
        let amount = self.amount(at)?;
        let budget = |budget| Quota {
            budget,
            ..Quota::default()
        };
        let bucket = |rate, count| Quota {
            rate,
            burst: self.burst.map_or(count, NonZeroU64::get),
            ..Quota::default()
        };
        let quota = match (amount, is_budget) {
            (Requests(count) | LlmTokens(count), _) => match (count, is_budget) {
                (RateOrCount::Rate(rate), false) => Ok(bucket(Some(rate), rate.count)),
                (RateOrCount::Rate(_), true) => {
                    Err(wrong("a budget has no rate", "write a plain number"))
                }
                (RateOrCount::Count(count), true) => Ok(budget(Amount::of_count(count))),
                (RateOrCount::Count(_), false) => Err(Rate::not_one()),
            },
            (Spend(spend), true) => Ok(budget(spend.0)),
            (Spend(_), false) => Err(wrong("a budget needs its period", "add `each: month`")),
            (Concurrent(slots), false) => Ok(bucket(None, slots.get())),
            (Concurrent(_), true) => Err(wrong("concurrency has no period", "remove `each`")),
        };
        let quota = quota.map_err(|wrong| wrong.at(at.field(Unit::from(amount).into())))?;
        let problem = if is_budget {
            "a budget has no burst"
        } else {
            "concurrency has no burst"
        };
        at.field("burst").require(
            quota.rate.is_some() || self.burst.is_none(),
            problem,
            "remove it",
        )?;
        let fix = format!("write at most {LARGEST_COUNT}");
        at.require(
            quota.burst.max(quota.budget.whole) <= LARGEST_COUNT,
            "too large",
            &fix,
        )?;
        Ok(quota)
    }
}

/// The limits come in the order of their names.
pub fn validate(
    written: BTreeMap<Name, WrittenLimit>,
    plans: &WrittenOverrides,
    tenants: &WrittenOverrides,
) -> Result<Vec<Limit>, Fault> {
    let mut limits = Vec::new();
    for (name, limit) in written {
        let at = Location::default().field("limits").field(&name);
        let fix = "move it under `plans` or `tenants`";
        at.field("weight").require(
            limit.weight.is_none(),
            "every tenant would have the same weight",
            fix,
        )?;
        at.field("cached_input").require(
            limit.cached_input.is_none() || limit.llm_tokens.is_some(),
            "only `llm_tokens` weighs tokens",
            "remove it; for money, give the model's price a `cached_input`",
        )?;
        let warns = limit.each.is_some() && limit.per.is_none();
        at.field("warn_at").require(
            warns || limit.warn_at.is_none(),
            "only a budget without `per` gives warnings",
            "remove it",
        )?;
        if let Some(queue) = limit.queue {
            let fix = "remove it, or move it to a `concurrent` limit";
            at.field("queue").require(
                limit.concurrent.is_some(),
                "only slots can be waited for",
                fix,
            )?;
            queue.validate(&at.field("queue"))?;
        }
        limits.push(Limit {
            name,
            queue: limit.queue,
            cached_input: limit.cached_input,
            warn_at: warns.then(|| limit.warn_at.unwrap_or(Portion::FOUR_FIFTHS)),
            unit: limit.amount(&at)?.into(),
            standard: limit.quota(limit.each.is_some(), &at)?,
            each: limit.each.map(|each| each.0),
            per: limit.per,
            all_tenants: limit.all_tenants,
            plans: BTreeMap::new(),
            tenants: BTreeMap::new(),
        });
    }
    for (section, overrides) in [("plans", plans), ("tenants", tenants)] {
        for (who, amounts) in overrides {
            let at = Location::default().field(section).field(who);
            let fix = "use 1 to 256 bytes of text, other than *; `limits` holds the defaults";
            at.require(is_tenant_name(who), "no request can have this name", fix)?;
            for (name, amount) in amounts {
                let index = position(&limits, name, at.field(name))?;
                if let Some(limit) = limits.get_mut(index) {
                    let quota = limit.replacement(amount, at.field(name))?;
                    let table = match section {
                        "plans" => &mut limit.plans,
                        _ => &mut limit.tenants,
                    };
                    table.insert(who.clone(), quota);
                }
            }
        }
    }
    Ok(limits)
}

/// `limits` are in the order of their names.
pub fn position(limits: &[impl Borrow<Limit>], name: &str, at: Location) -> Result<usize, Fault> {
    let found = limits.binary_search_by_key(&name, |limit| &*limit.borrow().name);
    found.map_err(|_| {
        let names = limits.iter().map(|limit| &*limit.borrow().name);
        let problem = format!("`limits` has no `{}`", name.escape_debug());
        let fix = format!("define it there, or {}", choose(name, names));
        wrong(problem, fix).at(at)
    })
}
