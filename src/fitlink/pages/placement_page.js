// The page of `fitlink place`.

const layout = new Layout(pageData);
const memoryCards = layout.memories.map((memory) => layout.memoryCard(memory));

setHeading(`Layout of ${pageData.name}`, pageData.name, pageData.verdict);
byId("main").append(element("div", "stacked", element("div", "memories", memoryCards), layout.conflictCard(), layout.explorer.card));
byId("shortcuts").append(button("link", () => goTo(layout.explorer.card), "Buffers"));
layout.open();
