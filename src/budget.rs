//! A bound on the bytes that all of a worker's requests hold together.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone)]
pub struct Budget(Rc<Cell<usize>>);

/// Bytes taken from a budget. They return when it is dropped.
pub struct Loan {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Rc::new(Cell::new(bytes)))
    }

    pub fn lend(&self, bytes: usize) -> Option<Loan> {
        let mut loan = Loan {
            budget: self.clone(),
            bytes: 0,
        };
        loan.grow(bytes).then_some(loan)
    }
}

impl Loan {
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        let left = self.budget.0.get().checked_sub(bytes);
        if let Some(left) = left {
            self.budget.0.set(left);
            self.bytes += bytes;
        }
        left.is_some()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.budget.0.update(|left| left + self.bytes);
    }
}
