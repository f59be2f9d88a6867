//! Which rows of usage are asked for, and reading them a page at a time.

use futures_util::future::try_join_all;
use jiff::civil::Date;
use ragweir_bridge_core::Unavailable;
use ragweir_protocol::EVERY_TENANT;
use serde::{Serialize, Serializer};

use super::reply::Totals;
use crate::accounts::books::Books;
use crate::accounts::calendar::Month;
use crate::accounts::rows::Row;

const ROWS_A_PAGE: usize = 1000;
const TENANTS_AT_ONCE: usize = 16;
/// So that a page of a range with few rows still comes soon.
const MOST_TENANTS_A_PAGE: usize = 1024;

pub struct Selection {
    pub tenant: Option<String>,
    pub is_by_user: bool,
    pub from: Date,
    pub to: Date,
}

/// Rows come by month, then by tenant. This is the last tenant's month that has been read.
#[derive(Clone)]
pub struct Cursor {
    month: Month,
    tenant: String,
}

#[derive(Default, Serialize)]
pub struct Page {
    pub rows: Vec<UsageRow>,
    pub next: Option<Cursor>,
}

#[derive(Serialize)]
pub struct UsageRow {
    pub day: String,
    pub tenant: String,
    pub route: String,
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let (month, tenant) = text.split_once('-')?;
        Some(Self {
            month: Month(month.parse().ok()?),
            tenant: String::from_utf8(hex::decode(tenant).ok()?).ok()?,
        })
    }
}

impl Serialize for Cursor {
    /// It needs no escaping in a URL.
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        format!("{}-{}", self.month.0, hex::encode(&self.tenant)).serialize(to)
    }
}

impl Selection {
    pub async fn page(
        &self,
        books: Books<'_>,
        after: Option<&Cursor>,
    ) -> Result<Page, Unavailable> {
        let (from, to) = (Month::of(self.from), Month::of(self.to));
        let first = after.map_or(from, |after| after.month.max(from));
        let mut months = books.months().await?;
        months.retain(|month| (first..=to).contains(month));
        let (mut page, mut tenants_read) = (Page::default(), 0);
        for month in months {
            let mut last = after
                .filter(|after| after.month == month)
                .map(|after| after.tenant.clone())
                .unwrap_or_default();
            loop {
                let tenants = match &self.tenant {
                    Some(only) => Vec::from_iter((*only > last).then(|| only.clone())),
                    // One tenant may have very many rows by user.
                    None if self.is_by_user => books.owners(month, &last, 1).await?,
                    None => books.owners(month, &last, TENANTS_AT_ONCE).await?,
                };
                let Some(furthest) = tenants.last() else {
                    break;
                };
                if page.rows.len() >= ROWS_A_PAGE || tenants_read >= MOST_TENANTS_A_PAGE {
                    page.next = Some(Cursor {
                        month,
                        tenant: last,
                    });
                    return Ok(page);
                }
                last.clone_from(furthest);
                let tenants = tenants.into_iter().filter(|tenant| tenant != EVERY_TENANT);
                let read =
                    try_join_all(tenants.map(|tenant| self.read(books, tenant, month))).await?;
                tenants_read += read.len() * if self.is_by_user { TENANTS_AT_ONCE } else { 1 };
                page.rows.extend(read.into_iter().flatten());
            }
        }
        Ok(page)
    }

    async fn read(
        &self,
        books: Books<'_>,
        tenant: String,
        month: Month,
    ) -> Result<Vec<UsageRow>, Unavailable> {
        let mut rows = match self.is_by_user {
            true => books.rows_by_user(&tenant, month).await?,
            false => books.rows(&tenant, month).await?,
        };
        let [from, to] = [self.from, self.to].map(|date| (Month::of(date), date.day()));
        rows.retain(|row| (from..=to).contains(&(month, row.day)));
        let shown = |row: Row| UsageRow {
            day: format!("{month}-{:02}", row.day),
            tenant: tenant.clone(),
            route: row.route,
            model: row.model,
            user: row.user,
            totals: row.counts.into(),
        };
        Ok(rows.into_iter().map(shown).collect())
    }
}
