//! Budgets and usage under pauses, lost messages, outages, reloads, drains and deaths, against a plain ledger.

mod ledger;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ragweir_bridge::internal::Month;
use ragweir_protocol::{Amount, BudgetCharge, Command, Period, PlaceHold, Settlement};
use ragweir_scenarios::{
    Answer, Bookkeeper, BooksRedis, Gateway, Question, SharedData, World, ms, run,
};
use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use self::ledger::{BUDGET, Breach, CutOff, Fault, Ledger, Request};
use crate::{policy, schedules_or};

const TENANTS: [&str; 2] = ["acme", "globex"];
/// Between the 10th and the 11th of January 2027, in ms since 1970.
const MIDNIGHT: u64 = 1_799_625_600_000;
const JANUARY: Month = Month(2027 * 12);
/// For so long there are requests, faults and reloads.
const BUSY: Duration = Duration::from_secs(60);
/// A call that is left after so long is charged its maximum.
const TIME_FOR_ANY_MAXIMUM: Duration = Duration::from_millis(1100);
/// In these, a worker has calls on both sides of midnight before it knows the time, or the period.
const ONCE_FAILING: [u64; 3] = [41, 648, 1192];
const PRICED: &str =
    "prices: [{ model: 'm*', input: 0, output: 1000 }], limits: { day: { spend: 1, each: day } }";

/// A rule that a schedule does without.
#[derive(Clone, Copy, Debug)]
enum Without {
    Nothing,
    Script([&'static str; 2]),
    InSettlements(fn(&mut Settlement)),
    SharedMemory,
    SendingAgain,
}

/// One Envoy, from its start until it is killed or stopped.
#[derive(Default)]
struct Envoy {
    shared: Rc<SharedData>,
    workers: Vec<Rc<Gateway>>,
    retired: Vec<Rc<Gateway>>,
    clients: Vec<JoinHandle<()>>,
    is_closed: bool,
}

struct Trial {
    world: Rc<World>,
    keeper: Arc<Bookkeeper>,
    without: Without,
    envoys: RefCell<Vec<Envoy>>,
    ledger: Rc<RefCell<Ledger>>,
}

impl Trial {
    fn new(world: Rc<World>, redis: &Arc<BooksRedis>, without: Without) -> Rc<Self> {
        redis.reset(if let Without::Script(edit) = without {
            Some(edit)
        } else {
            None
        });
        world.store.redis().date =
            ms(MIDNIGHT - [30_000, 3_600_000, 3_600_000][world.below(3) as usize]);
        let ledger = Rc::<RefCell<Ledger>>::default();
        let (noted, clock) = (ledger.clone(), Rc::downgrade(&world));
        world.backend(move |call| {
            let [number, used, delay] =
                ["number", "used", "delay"].map(|name| call.body[name].as_u64().unwrap());
            noted
                .borrow_mut()
                .admit(number as usize, clock.upgrade().unwrap().elapsed());
            let usage =
                json!({"prompt_tokens": 5, "completion_tokens": used, "total_tokens": used + 5});
            Answer {
                delay: ms(delay),
                body: json!({"model": "m", "usage": usage}),
                ..Answer::to(call)
            }
        });
        *world.change_batch.borrow_mut() = Box::new(move |batch| {
            for command in batch
                .operations
                .iter_mut()
                .flat_map(|operation| &mut operation.command)
            {
                if let (Command::Settlement(settlement), Without::InSettlements(change)) =
                    (command, without)
                {
                    change(settlement);
                }
            }
        });
        let keeper = world.keep_books(redis);
        keeper
            .acknowledges_early
            .store(matches!(without, Without::SendingAgain), Ordering::Relaxed);
        Rc::new(Self {
            keeper,
            world,
            without,
            envoys: RefCell::default(),
            ledger,
        })
    }

    fn day(&self) -> i8 {
        10 + i8::from(self.keeper.now_ms() >= MIDNIGHT)
    }

    fn start_worker(&self, envoy: &Envoy) -> Rc<Gateway> {
        let shared = match self.without {
            Without::SharedMemory => &Rc::default(),
            _ => &envoy.shared,
        };
        Gateway::start_beside(
            &self.world,
            &policy(PRICED, "api: openai-chat, limits: [day]", ""),
            shared,
        )
    }

    fn start_envoy(&self) {
        let mut envoy = Envoy::default();
        envoy.workers =
            Vec::from_iter((0..=self.world.below(2)).map(|_| self.start_worker(&envoy)));
        self.envoys.borrow_mut().push(envoy);
    }

    fn any_envoy(&self) -> usize {
        let envoys = self.envoys.borrow();
        let open = Vec::from_iter((0..envoys.len()).filter(|&number| !envoys[number].is_closed));
        open[self.world.below(open.len() as u64) as usize]
    }

    /// Says whether it was served. With some `patience` it gets no answer, and hangs up.
    async fn ask(
        &self,
        gateway: usize,
        tenant: &'static str,
        [maximum, used, delay]: [u64; 3],
        patience: Option<u64>,
    ) -> bool {
        let workers = self.envoys.borrow()[gateway].workers.clone();
        let (day, asked, number) = (
            self.day(),
            self.world.elapsed(),
            self.ledger.borrow().requests.len(),
        );
        self.ledger.borrow_mut().requests.push(Request {
            tenant,
            gateway,
            day,
            asked,
            maximum,
            ..Request::default()
        });
        let (model, delay) = patience.map_or(("m", delay), |_| ("mute", 1_000_000));
        let body = json!({"model": model, "max_tokens": maximum, "number": number, "used": used, "delay": delay});
        let worker = &workers[self.world.below(workers.len() as u64) as usize];
        let mut asking = Box::pin(worker.ask(Question {
            tenant,
            headers: Vec::new(),
            body,
        }));
        let mut got = timeout(ms(patience.unwrap_or(100_000)), &mut asking).await;
        if got.is_err() && self.ledger.borrow().requests[number].is_made {
            got = timeout(TIME_FOR_ANY_MAXIMUM, &mut asking).await;
        }
        drop(asking);
        let charged = if got.is_ok() { used } else { maximum };
        self.ledger.borrow_mut().requests[number].ended = Some((charged, self.world.elapsed()));
        got.is_ok_and(|got| got.status == 200)
    }

    async fn traffic(self: Rc<Self>) {
        let world = &self.world;
        let (pause, longest) = (
            200 + world.below(2000),
            [500, 8000, 50_000][world.below(3) as usize],
        );
        while world.elapsed() < BUSY {
            sleep(ms(world.below(pause))).await;
            // The ledger could not say to which day a request belongs that is admitted across midnight.
            if self.keeper.now_ms().abs_diff(MIDNIGHT) < 8000 {
                continue;
            }
            let (maximum, delay) = (20 + world.below(80), world.below(longest));
            let patience = (world.below(8) == 0).then(|| world.below(delay + 20));
            let call = [maximum, maximum - world.below(20), delay];
            let (trial, gateway, tenant) = (
                self.clone(),
                self.any_envoy(),
                TENANTS[world.below(4) as usize / 3],
            );
            let client =
                spawn_local(async move { _ = trial.ask(gateway, tenant, call, patience).await });
            self.envoys.borrow_mut()[gateway].clients.push(client);
        }
    }

    /// One at a time, each after some calm.
    async fn faults(&self) {
        let world = &self.world;
        loop {
            sleep(ms(world.below(35_000))).await;
            if world.elapsed() > BUSY {
                return;
            }
            let duration = ms([1500, 5000, 33_000][world.below(3) as usize] + world.below(500));
            let cuts_off = self.begin_fault(duration);
            let (began, ended) = (world.elapsed(), world.elapsed() + duration);
            self.ledger.borrow_mut().faults.push(Fault {
                began,
                ended,
                cuts_off,
            });
            sleep(duration).await;
            world.weather.set(20, 0.0);
            world.store.weather.set(20, 0.0);
        }
    }

    fn begin_fault(&self, duration: Duration) -> CutOff {
        let (world, gateway) = (&self.world, self.any_envoy());
        match world.below(5) {
            0 => world.store.weather.pause(duration),
            1 => world.store.weather.set(0, 1.0),
            2 => {
                self.envoys.borrow()[gateway].shared.cut_off(duration);
                return CutOff::Gateway(gateway);
            }
            kind => {
                [&world.weather, &world.store.weather][kind as usize - 3].set(3000, 0.15);
                return CutOff::Nobody;
            }
        }
        CutOff::Everybody
    }

    async fn operator(self: Rc<Self>) {
        while self.world.elapsed() < BUSY {
            sleep(ms(self.world.below(20_000))).await;
            let gateway = self.any_envoy();
            match self.world.below(8) {
                0 => self.replace(gateway, false).await,
                1 => self.replace(gateway, true).await,
                _ => self.reload(gateway),
            }
        }
    }

    fn reload(&self, gateway: usize) {
        let envoy = &mut self.envoys.borrow_mut()[gateway];
        let new = Vec::from_iter(envoy.workers.iter().map(|_| self.start_worker(envoy)));
        let old = std::mem::replace(&mut envoy.workers, new);
        old.iter().for_each(|worker| worker.retire());
        envoy.retired.extend(old);
    }

    /// A drain lets the calls end, and then waits up to 10 s for their usage to be booked.
    async fn replace(&self, gateway: usize, drains: bool) {
        self.start_envoy();
        let (clients, workers) = {
            let envoy = &mut self.envoys.borrow_mut()[gateway];
            envoy.is_closed = true;
            (
                std::mem::take(&mut envoy.clients),
                [&envoy.workers[..], &envoy.retired].concat(),
            )
        };
        for client in clients {
            match drains {
                true => client.await.unwrap(),
                false => client.abort(),
            }
        }
        let is_booked = || workers.iter().all(|worker| worker.has_booked_all());
        for _ in 0..if drains { 10 } else { 0 } {
            sleep(ms(1200)).await;
            if is_booked() {
                break;
            }
        }
        self.ledger
            .borrow_mut()
            .lossy
            .extend((!drains || !is_booked()).then_some(gateway));
        workers.iter().for_each(|worker| worker.kill());
    }

    /// Spends what is left, and compares the books with the ledger.
    async fn audit(&self, tenant: &'static str) {
        let (gateway, today) = (self.any_envoy(), self.day());
        while self.ask(gateway, tenant, [50, 50, 0], None).await {
            sleep(ms(200)).await;
        }
        sleep(ms(2000)).await;
        let charges = vec![BudgetCharge {
            budget: "day/".into(),
            period: Period::Day.into(),
            ..BudgetCharge::default()
        }];
        let look = PlaceHold {
            owner: tenant.to_owned(),
            time_zone: "UTC".to_owned(),
            charges,
            hold: 0,
        };
        let balance = self
            .keeper
            .books()
            .place_hold(&look, self.keeper.now_ms())
            .await
            .unwrap()[0];
        let rows = self.keeper.books().rows(tenant, JANUARY).await.unwrap();
        let ledger = &mut *self.ledger.borrow_mut();
        ledger.require(
            ledger.cost(tenant, today, |_| true) + 50 > BUDGET,
            Breach::RefusedWithMoneyLeft,
        );
        ledger.require(balance.held == Amount::ZERO, Breach::HoldLeftBehind);
        for day in 10..=today {
            let rows = rows.iter().filter(|row| row.day == day);
            let spend = rows.fold(Amount::ZERO, |sum, row| sum + row.counts.spend);
            let of = |tokens: u64| Amount::of_trillionths(u128::from(tokens) * 1_000_000_000);
            let least = ledger.cost(tenant, day, |call| ledger.must_be_booked(call));
            ledger.require(spend >= of(least), Breach::LostUnstated);
            ledger.require(
                spend <= of(ledger.cost(tenant, day, |_| true)),
                Breach::BookedTwice,
            );
            ledger.require(
                day < today || spend == balance.spent,
                Breach::BudgetDiffersFromUsage,
            );
        }
    }
}

fn schedule(seed: u64, redis: &Arc<BooksRedis>, without: Without) -> BTreeSet<Breach> {
    run(seed, async |world| {
        let trial = Trial::new(world, redis, without);
        (0..=trial.world.below(3)).for_each(|_| trial.start_envoy());
        sleep(ms(500)).await;
        tokio::join!(
            trial.clone().traffic(),
            trial.faults(),
            trial.clone().operator()
        );
        let clients = Vec::from_iter(
            trial
                .envoys
                .borrow_mut()
                .iter_mut()
                .flat_map(|envoy| envoy.clients.drain(..)),
        );
        futures_util::future::join_all(clients).await;
        // The holds of the dead lapse, and so do those that were placed after their release.
        let is_calm =
            trial.ledger.borrow().faults.is_empty() && trial.ledger.borrow().lossy.is_empty();
        sleep(ms(if is_calm { 2000 } else { 36_000 })).await;
        for tenant in TENANTS {
            trial.audit(tenant).await;
        }
        trial.ledger.take().breaches
    })
}

#[test]
fn no_schedule_overshoots_a_budget_or_books_a_call_other_than_once() {
    // Each half waits for its own Redis much of the time.
    let half = |half: usize| {
        let redis = BooksRedis::start();
        let seeds = schedules_or(16).chain(ONCE_FAILING).skip(half).step_by(2);
        let outcomes = seeds.map(|seed| (seed, schedule(seed, &redis, Without::Nothing)));
        let breached = outcomes.filter(|(_, breaches)| !breaches.is_empty());
        Vec::from_iter(breached.inspect(|failure| eprintln!("seed and breaches: {failure:?}")))
    };
    let failures = std::thread::scope(|threads| {
        [0, 1]
            .map(|number| threads.spawn(move || half(number)))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(failures.concat(), []);
}

#[test]
#[rustfmt::skip]
fn each_rule_of_the_books_is_needed() {
    use {Breach::*, Without::*};
    let redis = BooksRedis::start();
    for (seed, without, breach) in [
        (1, Script(["if is_admitted then place(hold, record, lapses) end", ""]), FleetOvershot),
        (13, Script([" and not call('HGET', HOLDS, hold)\n  for", "\n  for"]), HoldLeftBehind),
        (1, Script(["  release_lapsed()\n  local hold", "  local hold"]), HoldLeftBehind),
        (1, Script(["then return { 0, spent_of(uses) } end", "then end"]), BookedTwice),
        (0, Script(["at >= period.begins and period.ends or 0", "period.ends"]), BudgetDiffersFromUsage),
        (7, InSettlements(|settlement| settlement.renewed.clear()), FleetOvershot),
        (7, InSettlements(|settlement| settlement.renewed_costs.clear()), FleetOvershot),
        (0, InSettlements(|settlement| settlement.released.clear()), RefusedWithMoneyLeft),
        (329, InSettlements(|settlement| settlement.uses.iter_mut().for_each(|used| used.size = None)), SpentBudgetReopened),
        (22, SharedMemory, GatewayOvershot),
        (22, SendingAgain, LostUnstated),
    ] {
        // The first seed is one that is known to show it. Any change to the schedules may move that.
        let is_shown = [seed].into_iter().chain(0..1000).any(|seed| schedule(seed, &redis, without).contains(&breach));
        assert!(is_shown, "no schedule shows {breach:?} without {without:?}");
    }
}
