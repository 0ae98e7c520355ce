//! One row of the table, and the words in which rows are written.

/// All that is known of one setting.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub(crate) allowed: Allowed,
    pub(crate) change: Change,
    /// The broker settings that a topic's or a group's falls back on, strongest first.
    pub(crate) inherits: &'static [&'static str],
    /// Kafka keeps it for its own tests, and describes it only where it is set.
    pub internal: bool,
    pub origin: Origin,
    pub support: Support,
}

/// A setting's type, numbered as DescribeConfigs numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

/// Which values of its type a setting takes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Allowed {
    Any,
    /// Both ends included.
    Range(i64, i64),
    /// From 1 to this, or -1.
    PositiveOrMinusOne(i64),
    NotZero,
    /// From 0 to this.
    Fraction(f64),
    /// For a list, this holds of each item.
    OneOf(&'static [&'static str]),
    AnyCaseOf(&'static [&'static str]),
    NotEmpty,
    /// `partition:broker` pairs, or `*`.
    Replicas,
}

/// How a broker setting can be changed. Every topic setting changes live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Restart,
    /// Live, for one broker or as the default of all.
    Live,
    /// Live, for one broker at a time.
    PerBroker,
    /// As [`Change::Live`], and described only where it is set.
    OnlyLive,
}

impl Change {
    pub(crate) fn is_live(self) -> bool {
        self != Change::Restart
    }
}

/// Whose name a setting bears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Kafka 4.4's.
    Kafka,
    /// An earlier Kafka's, or a plug-in's. It is read from files and never described.
    Older,
    Ottla,
}

/// What Ottla makes of a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It has this effect.
    Honoured(&'static str),
    /// It is checked, kept and described, and has no effect, for this reason.
    Unused(&'static str),
    /// To ignore it would mislead, so any value but its default is an error, for this reason.
    Refused(&'static str),
}

pub(crate) const INT_MAX: &str = "2147483647";
pub(crate) const LONG_MAX: &str = "9223372036854775807";

/// A row that has yet to say what Ottla makes of it, so that no row can leave that out.
pub(crate) struct Draft(Setting);

macro_rules! drafts {
    ($($function:ident => $kind:ident),*) => {$(
        pub(crate) const fn $function(name: &'static str) -> Draft {
            Draft::new(name, Kind::$kind)
        }
    )*};
}

drafts! {
    boolean => Boolean, string => String, int => Int, short => Short, long => Long,
    double => Double, list => List, class => Class, password => Password
}

impl Draft {
    const fn new(name: &'static str, kind: Kind) -> Draft {
        Draft(Setting {
            name,
            kind,
            default: None,
            allowed: Allowed::Any,
            change: Change::Restart,
            inherits: &[],
            internal: false,
            origin: Origin::Kafka,
            support: Support::Unused(""),
        })
    }

    pub(crate) const fn default(self, text: &'static str) -> Draft {
        Draft(Setting { default: Some(text), ..self.0 })
    }

    pub(crate) const fn allow(self, allowed: Allowed) -> Draft {
        Draft(Setting { allowed, ..self.0 })
    }

    pub(crate) const fn min(self, least: i64) -> Draft {
        self.range(least, i64::MAX)
    }

    pub(crate) const fn range(self, least: i64, most: i64) -> Draft {
        self.allow(Allowed::Range(least, most))
    }

    pub(crate) const fn one_of(self, words: &'static [&'static str]) -> Draft {
        self.allow(Allowed::OneOf(words))
    }

    pub(crate) const fn change(self, change: Change) -> Draft {
        Draft(Setting { change, ..self.0 })
    }

    pub(crate) const fn live(self) -> Draft {
        self.change(Change::Live)
    }

    pub(crate) const fn per_broker(self) -> Draft {
        self.change(Change::PerBroker)
    }

    pub(crate) const fn inherits(self, inherits: &'static [&'static str]) -> Draft {
        Draft(Setting { inherits, ..self.0 })
    }

    pub(crate) const fn internal(self) -> Draft {
        Draft(Setting { internal: true, ..self.0 })
    }

    pub(crate) const fn origin(self, origin: Origin) -> Draft {
        Draft(Setting { origin, ..self.0 })
    }

    pub(crate) const fn honoured(self, effect: &'static str) -> Setting {
        Setting { support: Support::Honoured(effect), ..self.0 }
    }

    pub(crate) const fn unused(self, reason: &'static str) -> Setting {
        Setting { support: Support::Unused(reason), ..self.0 }
    }

    pub(crate) const fn refused(self, reason: &'static str) -> Setting {
        Setting { support: Support::Refused(reason), ..self.0 }
    }
}
