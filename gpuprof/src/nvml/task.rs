//! One question to one GPU, asked again and again.

use std::time::{Duration, Instant};

use super::{
    caller::{Call, Caller},
    failure::Failure,
    questions::{Answer, Rhythm},
};
use crate::recording::Metric;

/// A call that has taken this long is reported. Its answer is still used, should it come.
pub const HUNG: Duration = Duration::from_secs(2);
/// Without the persistence daemon, NVML has to wake the cards, as it starts or as each is opened.
pub const LONGEST_START: Duration = Duration::from_secs(10);

pub type Ask = Box<dyn FnMut() -> Result<Answer, Failure> + Send>;

pub struct Task {
    pub gpu: u32,
    pub metric: Metric,
    pub rhythm: Rhythm,
    /// Whether it has yet to give an answer or a failure.
    pub is_new: bool,
    state: State,
}

enum State {
    Ready(Ask),
    /// It has been due since then.
    Owed(Ask, Instant),
    Asking(Call<(Ask, Result<Answer, Failure>, Duration)>),
    Done,
}

impl Task {
    pub fn new(gpu: u32, metric: Metric, rhythm: Rhythm, ask: Ask) -> Self {
        Self { gpu, metric, rhythm, is_new: true, state: State::Ready(ask) }
    }

    /// It stays due until it is asked.
    pub fn fall_due(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Done) {
            State::Ready(ask) => State::Owed(ask, Instant::now()),
            state => state,
        };
    }

    pub fn owed_since(&self) -> Option<Instant> {
        match self.state {
            State::Owed(_, since) => Some(since),
            _ => None,
        }
    }

    pub fn is_owed(&self) -> bool {
        self.owed_since().is_some()
    }

    pub fn ask(&mut self, caller: &mut Caller, card: u32) {
        self.state = match std::mem::replace(&mut self.state, State::Done) {
            State::Owed(mut ask, _) => State::Asking(caller.call(card, move || {
                let started = Instant::now();
                let answer = ask();
                (ask, answer, started.elapsed())
            })),
            state => state,
        };
    }

    /// The answer and the time that it took, if it has come.
    pub fn take_answer(&mut self) -> Option<(Result<Answer, Failure>, Duration)> {
        let State::Asking(call) = &mut self.state else { return None };
        let (ask, answer, length) = call.take()?;
        let is_done =
            self.rhythm == Rhythm::Once || answer.as_ref().is_err_and(|failure| failure.is_final());
        self.state = if is_done { State::Done } else { State::Ready(ask) };
        self.is_new &= matches!(answer, Ok(Answer::TooEarly));
        Some((answer, length))
    }

    pub fn cancel(&mut self) {
        (self.state, self.is_new) = (State::Done, false);
    }

    pub fn is_asking(&self) -> bool {
        matches!(self.state, State::Asking(_))
    }

    pub fn is_hung(&self) -> bool {
        let limit = if self.metric == Metric::Access { LONGEST_START } else { HUNG };
        matches!(&self.state, State::Asking(call) if call.age() >= limit)
    }

    /// Whether the questions that rest on it should wait.
    pub fn is_awaited(&self) -> bool {
        self.is_new && self.is_owed() || self.is_asking() && !self.is_hung()
    }

    /// The first answer about a GPU is never held back, or the job's GPU might not be found.
    pub fn is_rationed(&self) -> bool {
        self.metric.is_by_process() && !self.is_new
    }
}
