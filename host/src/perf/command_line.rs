//! What a recording says about how it was made.

use super::metadata::{Metadata, feature, sized_string};
use xunwind_model::text::{base_name, printable};

/// The kernel cuts the name of a program to this many bytes.
const COMM_SIZE: usize = 15;

impl Metadata {
    /// The recorder's arguments, from its own name on.
    fn arguments(&self) -> Vec<String> {
        let Some(mut payload) = self.feature(feature::CMDLINE) else { return Vec::new() };
        let count = payload.u32().unwrap_or(0);
        (0..count)
            .map_while(|_| Some(printable(sized_string(&mut payload)?).into_owned()))
            .collect()
    }

    /// The command line of the program called `comm`, if the recorder was given that to run.
    pub fn command_line_of(&self, comm: &str) -> Option<String> {
        let arguments = self.arguments();
        let is_program = |[before, word]: &[String; 2]| {
            let name = base_name(word).as_bytes();
            name[..name.len().min(COMM_SIZE)] == *comm.as_bytes()
                && !["-o", "--output"].contains(&&**before)
        };
        Some(arguments[1 + arguments.array_windows().position(is_program)?..].join(" "))
    }

    /// The lines of `--header`, with the titles that perf gives them.
    pub fn header(&self) -> Vec<String> {
        let texts = [
            ("hostname", feature::HOSTNAME),
            ("os release", feature::OSRELEASE),
            ("perf version", feature::VERSION),
            ("arch", feature::ARCH),
        ];
        let texts = texts
            .into_iter()
            .filter_map(|(title, number)| Some((title, self.text_feature(number)?)));
        let cpus = self.feature(feature::NRCPUS).and_then(|payload| payload.at(4).u32());
        let command = Some(self.arguments().join(" ")).filter(|command| !command.is_empty());
        let lines = (texts.chain(cpus.map(|count| ("nrcpus online", count.to_string()))))
            .chain(command.map(|command| ("cmdline", command)))
            .chain(self.events.iter().map(|event| ("event", format!("name = {}", event.name))));
        lines.map(|(title, text)| format!("# {title} : {text}")).collect()
    }
}
