/** Makes the README's pictures from our example data: `source tests/setup && node tests/docs/pictures.ts`. */
import { join } from "node:path";
import { launchBrowser, openTab } from "../harness/browser.ts";
import { repo } from "../harness/sandbox.ts";
import { Project } from "../pi-brainstorm/panel.ts";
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

const box = new Project();
const meetingDir = box.copyReleased("webhooks");
const file = `file://${(await box.ok(["export", "--html", meetingDir])).path}`;
const meeting = await openTab(box, browser, file, { viewport });
await meeting.page.goto(file);
await meeting.page.screenshot(picture("meeting.png"));
await box.close();
await browser.close();
