//! A bound on what a worker's requests hold together, which no tenant can use up for the others.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A tenant may hold at most as much as stays free. So one alone gets half of the whole, several that
/// want all they can get come to equal shares, and there is always room for a modest one.
#[derive(Clone)]
pub struct Pool(Rc<RefCell<Lent>>);

struct Lent {
    free: usize,
    /// A tenant may hold so many times what stays free.
    leeway: usize,
    held: BTreeMap<Rc<str>, usize>,
}

/// What one tenant has taken from a pool. It returns when this is dropped.
pub struct Loan {
    lent: Rc<RefCell<Lent>>,
    tenant: Rc<str>,
    amount: usize,
}

impl Pool {
    pub fn new(for_one_alone: usize) -> Self {
        Self::with_leeway(for_one_alone, 1)
    }

    /// One tenant alone gets two thirds of the whole, for where memory does not allow for half.
    pub fn tight(for_one_alone: usize) -> Self {
        Self::with_leeway(for_one_alone, 2)
    }

    fn with_leeway(for_one_alone: usize, leeway: usize) -> Self {
        Self(Rc::new(RefCell::new(Lent {
            free: for_one_alone.saturating_add(for_one_alone / leeway),
            leeway,
            held: BTreeMap::new(),
        })))
    }

    /// A loan of nothing, which may grow.
    pub fn open(&self, tenant: &Rc<str>) -> Loan {
        Loan {
            lent: self.0.clone(),
            tenant: tenant.clone(),
            amount: 0,
        }
    }

    pub fn lend(&self, tenant: &Rc<str>, amount: usize) -> Option<Loan> {
        let mut loan = self.open(tenant);
        loan.grow(amount).then_some(loan)
    }
}

impl Loan {
    pub fn tenant(&self) -> &Rc<str> {
        &self.tenant
    }

    pub fn amount(&self) -> usize {
        self.amount
    }

    #[must_use]
    pub fn grow(&mut self, more: usize) -> bool {
        if more == 0 {
            return true;
        }
        let lent = &mut *self.lent.borrow_mut();
        let held = (lent.held.get(&self.tenant)).map_or(more, |held| held.saturating_add(more));
        let Some(free) = lent
            .free
            .checked_sub(more)
            .filter(|&free| held <= free.saturating_mul(lent.leeway))
        else {
            return false;
        };
        lent.free = free;
        lent.held.insert(self.tenant.clone(), held);
        self.amount += more;
        true
    }

    #[must_use]
    pub fn grow_to(&mut self, amount: usize) -> bool {
        self.grow(amount.saturating_sub(self.amount))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let lent = &mut *self.lent.borrow_mut();
        lent.free += self.amount;
        match lent.held.get_mut(&self.tenant) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => _ = lent.held.remove(&self.tenant),
        }
    }
}
