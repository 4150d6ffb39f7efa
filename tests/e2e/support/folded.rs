use std::fmt;

pub struct Row {
    pub frames: Vec<String>,
    pub weight: f64,
}

impl Row {
    /// Whether some frame starts with `start`.
    pub fn has(&self, start: &str) -> bool {
        self.frames.iter().any(|frame| frame.starts_with(start))
    }

    pub fn leaf(&self) -> &str {
        self.frames.last().unwrap()
    }

    /// The number in a frame such as `MainThread (tid 7)`, for `tid`.
    pub fn id(&self, kind: &str) -> Option<&str> {
        let marker = format!(" ({kind} ");
        self.frames.iter().find_map(|frame| frame.rsplit_once(&marker)?.1.strip_suffix(')'))
    }

    /// The names of its Python functions, with a space between each two.
    pub fn functions(&self) -> String {
        Vec::from_iter(
            self.python_frames().into_iter().map(|frame| frame.split(' ').next().unwrap()),
        )
        .join(" ")
    }

    pub fn python_frames(&self) -> Vec<&str> {
        let is_python = |frame: &&str| {
            !frame.starts_with(['['])
                && frame.rsplit_once(" (").is_some_and(|end| end.1.contains(':'))
        };
        self.frames.iter().map(String::as_str).filter(is_python).collect()
    }
}

pub struct Folded(pub Vec<Row>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let row = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            let weight = weight.parse::<u64>().unwrap() as f64;
            Row { frames: stack.split(';').map(String::from).collect(), weight }
        };
        Self(text.lines().map(row).collect())
    }

    pub fn weight_where(&self, wanted: impl Fn(&Row) -> bool) -> f64 {
        self.0.iter().filter(|row| wanted(row)).map(|row| row.weight).sum()
    }

    /// The weight of one thread's rows that have a frame starting with `start`.
    pub fn of_thread(&self, tid: &str, start: &str) -> f64 {
        self.weight_where(|row| row.id("tid") == Some(tid) && row.has(start))
    }

    #[track_caller]
    pub fn heaviest(&self, wanted: impl Fn(&Row) -> bool) -> &Row {
        let found = self.0.iter().filter(|row| wanted(row)).max_by_key(|row| row.weight as u64);
        let Some(row) = found else { panic!("no such row in:\n{self}") };
        row
    }

    /// The weight of the rows that have a frame starting with each of `starts`.
    pub fn weight(&self, starts: &[&str]) -> f64 {
        self.weight_where(|row| starts.iter().all(|start| row.has(start)))
    }
}

impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|row| writeln!(f, "{} {}", row.frames.join(";"), row.weight))
    }
}
