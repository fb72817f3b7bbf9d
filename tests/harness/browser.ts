/** Real Chromium, for the tests of the pages. */
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export function launchBrowser() {
  const executablePath = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  if (!executablePath) throw new Error("these tests need `chromium` on PATH");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * A tab in a profile of its own, which reaches nothing but `home`, the start of the page's address. `complaints` lists
 * what no page of ours may cause: a request for anything else, a script's error, or a breach of its content policy.
 */
export async function openTab(box, browser, home, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  box.defer(() => context.close());
  const complaints = [];
  await context.route(
    (url) => !url.href.startsWith(home),
    (route) => {
      complaints.push(`a request for ${route.request().url()}`);
      return route.abort();
    },
  );
  const page = await context.newPage();
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (line) => line.text().includes("Content Security Policy") && complaints.push(line.text()));
  return { page, complaints };
}

/** Whether the page is wider than its window, so that a reader must scroll sideways. */
export const overflows = (page) => page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
