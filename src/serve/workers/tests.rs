use std::sync::Barrier;
use std::sync::mpsc::channel;

use pollster::block_on;

use super::*;

fn logs(count: usize) -> Workers<Vec<u32>> {
    Workers::new(vec![Vec::new(); count]).unwrap()
}

#[test]
fn jobs_run_side_by_side() {
    let (workers, all) = (logs(3), Arc::new(Barrier::new(3)));
    let jobs = [all.clone(), all.clone(), all].map(|all| workers.spawn(move |_| all.wait()));
    assert_eq!(jobs.map(block_on).iter().filter(|waited| waited.is_leader()).count(), 1);
    let leases = [(); 4].map(|()| workers.try_lease());
    assert_eq!(leases.each_ref().map(Option::is_some), [true, true, true, false]);
}

#[test]
fn threads_and_jobs_are_served_in_the_order_of_asking() {
    let workers = logs(1);
    let held = workers.lease();
    thread::scope(|scope| {
        let first = workers.spawn(|log| log.push(1));
        scope.spawn(|| workers.lease().push(2));
        while workers.shared.lock().claims.len() < 2 {
            thread::yield_now();
        }
        let third = workers.spawn(|log| log.push(3));
        drop(held);
        [first, third].into_iter().for_each(block_on);
    });
    assert_eq!(*workers.lease(), [1, 2, 3]);
}

#[test]
fn a_dropped_future_cancels_and_a_forgotten_one_runs() {
    let workers = logs(1);
    let held = workers.lease();
    drop(workers.spawn(|log| log.push(1)));
    // Leaked as `mem::forget` would, but still reachable for a leak checker.
    static FORGOTTEN: Mutex<Option<Pending<()>>> = Mutex::new(None);
    *FORGOTTEN.lock().unwrap() = Some(workers.spawn(|log| log.push(2)));
    drop(held);
    assert_eq!(*workers.lease(), [2]);
}

#[test]
fn work_that_has_begun_outlives_its_future() {
    let (workers, (began, has_begun), (go, may_go)) = (logs(1), channel(), channel());
    let future = workers.spawn(move |log| {
        began.send(()).unwrap();
        log.push(may_go.recv().unwrap());
    });
    has_begun.recv().unwrap();
    drop(future);
    go.send(7).unwrap();
    assert_eq!(*workers.lease(), [7]);
}

#[test]
fn a_panic_reaches_the_task_and_loses_no_item() {
    let workers = logs(1);
    let future = workers.spawn(|_| resume_unwind(Box::new("planted")));
    let panic = catch_unwind(AssertUnwindSafe(|| -> () { block_on(future) })).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"planted"));
    assert_eq!(block_on(workers.spawn(|log| log.len())), 0);
}

#[test]
fn dropping_finishes_the_queue_even_from_a_job() {
    let workers = logs(2);
    let futures = Vec::from_iter((0..50).map(|number| workers.spawn(move |_| number)));
    drop(workers);
    assert!(futures.into_iter().map(block_on).eq(0..50));

    let (workers, (give, take)) = (logs(1), channel());
    let futures = [workers.spawn(move |_| take.recv().is_ok()), workers.spawn(|_| true)];
    give.send(workers).unwrap();
    assert_eq!(futures.map(block_on), [true; 2]);
}

#[test]
fn many_threads_and_jobs_lose_no_turn() {
    let workers = logs(3);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..100 {
                    let job = workers.spawn(|log| log.push(1));
                    workers.lease().push(1);
                    block_on(job);
                }
            });
        }
    });
    let leases = [(); 3].map(|()| workers.lease());
    assert_eq!(leases.iter().map(|log| log.len()).sum::<usize>(), 1600);
}

#[test]
fn a_job_waits_for_room_or_is_refused_and_outlasts_its_pool() {
    let mut workers = logs(1);
    workers.set_capacity(1);
    let held = workers.lease();
    let [first, second, third, fourth] =
        [1, 2, 3, 4].map(|number| workers.spawn(move |log| (log.push(number), log.clone()).1));
    assert_eq!(workers.shared.lock().claims.len(), 1);
    assert!(matches!(third.fail_if_full(), Err(Error::Overloaded)));
    drop(held);
    assert_eq!(block_on(second), [1, 2]);
    drop(workers);
    assert_eq!([first.fail_if_full().unwrap(), fourth].map(block_on), [vec![1], vec![1, 2, 4]]);
}
