/** Makes the README's pictures from our example data: `source tests/setup && node tests/docs/pictures.ts`. */
import { join } from "node:path";
import { launchBrowser, openTab } from "../harness/browser.ts";
import { repo } from "../harness/sandbox.ts";
import { panel, stance } from "../pi-brainstorm/panel.ts";
import { exampleWork } from "../pi-openviking/example.ts";
import { startView } from "../pi-openviking/page.ts";
import { User } from "../pi-openviking/viking.ts";

const browser = await launchBrowser();
const picture = (name) => ({ path: join(repo, "docs/pictures", name) });
const viewport = { width: 1200, height: 860 };

const user = new User();
const { billing } = await exampleWork(user);
const { url } = await startView(user);
const { page } = await openTab(user, browser, url, { viewport });
await page.goto(`${url}session?id=${billing.id}`);
await page.click(".tool:has-text('edit') summary");
// The scratch folder's name differs in every run.
await page.locator(".resume code").evaluate((code, home) => {
  code.textContent = code.textContent.replace(home, "~");
}, user.home);
await page.mouse.move(0, 0);
await page.screenshot(picture("session.png"));
await user.close();

const TURNS = {
  alpha: [stance("SQLite", 75), stance("SQLite", 85, "Nothing here needs a second writer yet.")],
  bravo: [stance("Postgres", 60), stance("SQLite", 70, "Nobody on the team can run a database server.")],
  charlie: [stance("Postgres", 80), stance("Postgres", 80, "The importer will be a second writer.")],
};
const CONCLUSION = `## Recommendation
Use **SQLite** now, and keep the queries portable.
## Reasons
- One process writes, and the data fits in 2 GB.
- A backup is a copy of one file.
SAME: none`;
const script = ({ role, model, step }) => ({ seat: TURNS[model][step - 1], conclusion: CONCLUSION })[role];
const { box } = await panel(undefined, script, { models: Object.keys(TURNS) });
const { meetingDir } = await box.ok(["start", "Postgres or SQLite?", "--auto", "--rounds", "2"]);
const file = `file://${(await box.ok(["export", "--html", meetingDir])).path}`;
const meeting = await openTab(box, browser, file, { viewport });
await meeting.page.goto(file);
await meeting.page.screenshot(picture("meeting.png"));
await box.close();
await browser.close();
