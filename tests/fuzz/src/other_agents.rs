//! The logs and settings of Claude Code, Codex and Gemini CLI.

use std::path::Path;

use pi_openviking::agents::ConnectionPlan;
use pi_openviking::session::transcript::Transcript;
use pi_openviking::session::{Agent, Leaf, Session, SessionHeader};

use crate::Scratch;

/// Every entry that a reader finds can be read again, and its branch makes a transcript.
pub fn logs(input: &[u8]) {
    let scratch = Scratch::new();
    for (agent, name) in
        Agent::OTHERS.map(|agent| (agent, "log.jsonl")).into_iter().chain([(Agent::GeminiCli, "log.json")])
    {
        let path = scratch.write(name, input);
        let Ok(header) = SessionHeader::read_as(agent, &path) else { continue };
        let session = Session::open_with(&path, header, None).unwrap();
        for index in 0..session.entries().len() {
            assert!(session.with_entry(index, |entry| !entry.parts.is_empty()).unwrap());
        }
        let branch = session.branch(&Leaf::Last).unwrap();
        Transcript::of(&session, &branch, 0..branch.len()).unwrap();
    }
}

/// Settings that `connect` accepts need no second change, and hold nothing of ours after `disconnect`.
pub fn settings(input: &[u8]) {
    let (scratch, program) = (Scratch::new(), Path::new("/fuzzed/pi-openviking"));
    let places = &scratch.places;
    for (agent, name) in [(Agent::GeminiCli, "settings.json"), (Agent::Codex, "config.toml")] {
        let file = agent.home(places).join(name);
        std::fs::create_dir_all(agent.home(places)).unwrap();
        std::fs::write(&file, input).unwrap();
        let Ok(plan) = ConnectionPlan::connect(places, agent, program) else { continue };
        plan.apply().unwrap();
        assert!(ConnectionPlan::connect(places, agent, program).unwrap().changes.is_empty());
        ConnectionPlan::disconnect(places, agent).unwrap().apply().unwrap();
        let mentions = |bytes: &[u8]| String::from_utf8_lossy(bytes).matches("/fuzzed/").count();
        assert!(mentions(&std::fs::read(&file).unwrap_or_default()) <= mentions(input));
    }
}
