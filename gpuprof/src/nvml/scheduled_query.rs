//! One query to one GPU, and where it is in its schedule.

use std::time::{Duration, Instant};

use super::{
    failure::Failure,
    queries::{Response, Schedule},
    runner::{CallRunner, PendingCall},
};
use crate::recording::Metric;

/// A call that has taken this long is reported. Its response is still used, should it come.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(2);
/// Without the persistence daemon, NVML has to wake the cards, in its init or as each is opened.
pub const INIT_TIMEOUT: Duration = Duration::from_secs(10);

pub type QueryFn = Box<dyn FnMut() -> Result<Response, Failure> + Send>;

pub struct ScheduledQuery {
    pub gpu: u32,
    pub metric: Metric,
    pub schedule: Schedule,
    /// Whether it has yet to give a response or a failure.
    pub is_new: bool,
    state: State,
}

enum State {
    Idle(QueryFn),
    /// It has been due since then.
    Due(QueryFn, Instant),
    Running(PendingCall<(QueryFn, Result<Response, Failure>, Duration)>),
    Done,
}

impl ScheduledQuery {
    pub fn new(gpu: u32, metric: Metric, schedule: Schedule, query: QueryFn) -> Self {
        Self { gpu, metric, schedule, is_new: true, state: State::Idle(query) }
    }

    /// It stays due until it is run.
    pub fn mark_due(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Done) {
            State::Idle(query) => State::Due(query, Instant::now()),
            state => state,
        };
    }

    pub fn due_since(&self) -> Option<Instant> {
        match self.state {
            State::Due(_, since) => Some(since),
            _ => None,
        }
    }

    pub fn is_due(&self) -> bool {
        self.due_since().is_some()
    }

    pub fn run(&mut self, runner: &mut CallRunner, card: u32) {
        self.state = match std::mem::replace(&mut self.state, State::Done) {
            State::Due(mut query, _) => State::Running(runner.call(card, move || {
                let started = Instant::now();
                let response = query();
                (query, response, started.elapsed())
            })),
            state => state,
        };
    }

    /// The response and the time that it took, if it has come.
    pub fn take_response(&mut self) -> Option<(Result<Response, Failure>, Duration)> {
        let State::Running(call) = &mut self.state else { return None };
        let (query, response, duration) = call.take()?;
        let is_done = self.schedule == Schedule::Once
            || response.as_ref().is_err_and(|failure| failure.is_permanent());
        self.state = if is_done { State::Done } else { State::Idle(query) };
        self.is_new &= matches!(response, Ok(Response::TooEarly));
        Some((response, duration))
    }

    pub fn cancel(&mut self) {
        (self.state, self.is_new) = (State::Done, false);
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    pub fn is_hung(&self) -> bool {
        let limit = if self.metric == Metric::Access { INIT_TIMEOUT } else { HANG_TIMEOUT };
        matches!(&self.state, State::Running(call) if call.age() >= limit)
    }

    /// Whether the queries that depend on it should wait.
    pub fn blocks_dependents(&self) -> bool {
        self.is_new && self.is_due() || self.is_running() && !self.is_hung()
    }

    /// The first run is never held back, or the job's GPU might not be found.
    pub fn is_rate_limited(&self) -> bool {
        self.metric.is_by_process() && !self.is_new
    }
}
