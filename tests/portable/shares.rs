//! The two rules by which tenants share a worker: of what can be held, and of what is waited for.

use std::rc::Rc;

use ragweir::internal::{FairQueue, Pool};

fn tenants(count: usize) -> Vec<Rc<str>> {
    (0..count).map(|number| number.to_string().into()).collect()
}

#[test]
fn greedy_tenants_come_to_equal_shares_of_a_budget_and_leave_room() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (budget, greedy) = (Pool::new(1000), tenants(random.usize(1..6)));
        let mut loans = Vec::new();
        for tenant in &greedy {
            loans.extend(std::iter::from_fn(|| budget.lend(tenant, 1)));
            assert!(budget.lend(&"modest".into(), 10).is_some(), "seed {seed}");
        }
        for _ in 0..5000 {
            loans.swap_remove(random.usize(..loans.len()));
            for tenant in &greedy {
                loans.extend(budget.lend(tenant, 1));
            }
        }
        for tenant in &greedy {
            let held = loans.iter().filter(|loan| loan.tenant() == tenant).count();
            assert!(
                held.abs_diff(2000 / (greedy.len() + 1)) <= 3,
                "seed {seed}: {held}"
            );
        }
        loans.clear();
        assert!(budget.lend(&greedy[0], 1001).is_none());
        assert!(budget.lend(&greedy[0], 1000).is_some());
    }
}

#[test]
fn tenants_that_wait_are_served_alike_and_each_in_its_own_order() {
    const DEAREST: usize = 500;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut queue, names) = (FairQueue::default(), tenants(4));
        // Time spent idle earns a tenant nothing, and its earlier use costs it nothing.
        queue.push(&names[0], 1 << 20, (0, 0, 0));
        queue.pop();
        for (tenant, name) in names.iter().enumerate() {
            let dearest = random.usize(50..=DEAREST);
            for number in 1..1000 {
                let cost = random.usize(1..=dearest);
                queue.push(name, cost, (tenant, number, cost));
            }
        }
        queue.remove_if(|&(_, number, _)| number > 900);
        let (mut served, mut last) = ([0; 4], [0; 4]);
        while !last.contains(&900) {
            let (tenant, number, cost) = queue.pop().unwrap();
            assert_eq!(std::mem::replace(&mut last[tenant], number) + 1, number);
            served[tenant] += cost;
            let lead = served.iter().max().unwrap() - served.iter().min().unwrap();
            assert!(lead <= DEAREST, "seed {seed}: {served:?}");
        }
    }
}
