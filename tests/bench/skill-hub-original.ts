/** Times pi-skill-hub in its own process, as Pi runs it: `node skill-hub-original.ts CHECKOUT LIBRARY QUERY...`. */
import { join } from "node:path";
import { createJiti } from "jiti";

const [checkout, root, ...queries] = process.argv.slice(2);
const jiti = createJiti(import.meta.url);
const { SkillLibrary } = await jiti.import(join(checkout, "src/library.ts"));
const { keywordSearch } = await jiti.import(join(checkout, "src/search.ts"));
const library = new SkillLibrary([root]);

async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

const search = async (query) => keywordSearch(await library.getSkills(), query, 8);
const first = await timed(() => search(queries[0]));
const searches = [];
for (const query of queries) searches.push(await timed(() => search(query)));
const edited = await timed(() => library.reindex().then(() => search(queries[0])));
console.log(JSON.stringify({ first, searches, edited }));
