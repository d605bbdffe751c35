<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model metaid="il13_signalling" id="il13_signalling">
    <listOfCompartments>
      <compartment id="cytoplasm" spatialDimensions="3" size="100" constant="true"/>
      <compartment id="nucleus" spatialDimensions="3" size="10" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="receptor" compartment="cytoplasm" initialConcentration="1.3" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="stored" compartment="cytoplasm" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="bound" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="active" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="active_inside" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="decoy" compartment="cytoplasm" initialConcentration="0.34" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="decoy_bound" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="jak2_p" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="jak2" compartment="cytoplasm" initialConcentration="2.8" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="stat5" compartment="cytoplasm" initialConcentration="165" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="stat5_p" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="socs3" compartment="cytoplasm" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="socs3_mrna" compartment="nucleus" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="cd274_mrna" compartment="nucleus" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="il13_dose" value="0" constant="true"/>
      <parameter id="il13" constant="false"/>
      <parameter id="phosphatase" value="91" constant="true"/>
      <parameter id="stored_start" value="235.058493601113" constant="true"/>
      <parameter id="k_store" value="0.344129281159739" constant="true"/>
      <parameter id="k_recycle" value="0.00209774906794" constant="true"/>
      <parameter id="k_bind" value="0.002278141087201" constant="true"/>
      <parameter id="k_bind_decoy" value="0.003851039137402" constant="true"/>
      <parameter id="k_activate" value="999.999816483984" constant="true"/>
      <parameter id="k_internalise" value="0.585271535297764" constant="true"/>
      <parameter id="k_degrade" value="0.209573978543856" constant="true"/>
      <parameter id="k_jak2_on" value="1.01721171826747" constant="true"/>
      <parameter id="feedback" value="0.078140000505809" constant="true"/>
      <parameter id="k_jak2_off" value="0.000175894009439" constant="true"/>
      <parameter id="k_stat5_on" value="0.01948207479306" constant="true"/>
      <parameter id="k_stat5_off" value="0.000274832319318" constant="true"/>
      <parameter id="k_cd274_mrna" value="0.021208853684209" constant="true"/>
      <parameter id="k_socs3_mrna" value="0.14337151776186" constant="true"/>
      <parameter id="vmax_socs3" value="15.7186888386006" constant="true"/>
      <parameter id="km_socs3" value="451.777901711184" constant="true"/>
      <parameter id="k_socs3_decay" value="0.043380223348167" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="stored">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> stored_start </ci>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <assignmentRule variable="il13">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply>
            <times/>
            <cn> 2.265 </cn>
            <ci> il13_dose </ci>
          </apply>
        </math>
      </assignmentRule>
    </listOfRules>
    <listOfReactions>
      <reaction id="store" reversible="false">
        <listOfReactants>
          <speciesReference species="receptor" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="stored" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_store </ci>
              <ci> receptor </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="recycle" reversible="false">
        <listOfReactants>
          <speciesReference species="stored" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="receptor" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_recycle </ci>
              <ci> stored </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="bind" reversible="false">
        <listOfReactants>
          <speciesReference species="receptor" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="bound" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_bind </ci>
              <ci> il13 </ci>
              <ci> receptor </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="bind_decoy" reversible="false">
        <listOfReactants>
          <speciesReference species="decoy" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="decoy_bound" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_bind_decoy </ci>
              <ci> il13 </ci>
              <ci> decoy </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="activate" reversible="false">
        <listOfReactants>
          <speciesReference species="bound" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="active" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="jak2_p"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_activate </ci>
              <ci> jak2_p </ci>
              <ci> bound </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="internalise" reversible="false">
        <listOfReactants>
          <speciesReference species="active" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="active_inside" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_internalise </ci>
              <ci> active </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="degrade" reversible="false">
        <listOfReactants>
          <speciesReference species="active_inside" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_degrade </ci>
              <ci> active_inside </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="jak2_on" reversible="false">
        <listOfReactants>
          <speciesReference species="jak2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="jak2_p" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="bound"/>
          <modifierSpeciesReference species="active"/>
          <modifierSpeciesReference species="socs3"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cytoplasm </ci>
                <ci> k_jak2_on </ci>
                <apply>
                  <plus/>
                  <ci> bound </ci>
                  <ci> active </ci>
                </apply>
                <ci> jak2 </ci>
              </apply>
              <apply>
                <plus/>
                <cn type="integer"> 1 </cn>
                <apply>
                  <times/>
                  <ci> feedback </ci>
                  <ci> socs3 </ci>
                </apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="jak2_off" reversible="false">
        <listOfReactants>
          <speciesReference species="jak2_p" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="jak2" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_jak2_off </ci>
              <ci> phosphatase </ci>
              <ci> jak2_p </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="stat5_on" reversible="false">
        <listOfReactants>
          <speciesReference species="stat5" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="stat5_p" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="jak2_p"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_stat5_on </ci>
              <ci> jak2_p </ci>
              <ci> stat5 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="stat5_off" reversible="false">
        <listOfReactants>
          <speciesReference species="stat5_p" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="stat5" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_stat5_off </ci>
              <ci> phosphatase </ci>
              <ci> stat5_p </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="transcribe_cd274" reversible="false">
        <listOfProducts>
          <speciesReference species="cd274_mrna" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="stat5_p"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> nucleus </ci>
              <ci> k_cd274_mrna </ci>
              <ci> stat5_p </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="transcribe_socs3" reversible="false">
        <listOfProducts>
          <speciesReference species="socs3_mrna" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="stat5_p"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> nucleus </ci>
              <ci> k_socs3_mrna </ci>
              <ci> stat5_p </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="translate_socs3" reversible="false">
        <listOfProducts>
          <speciesReference species="socs3" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="socs3_mrna"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cytoplasm </ci>
                <ci> vmax_socs3 </ci>
                <ci> socs3_mrna </ci>
              </apply>
              <apply>
                <plus/>
                <ci> km_socs3 </ci>
                <ci> socs3_mrna </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_socs3" reversible="false">
        <listOfReactants>
          <speciesReference species="socs3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cytoplasm </ci>
              <ci> k_socs3_decay </ci>
              <ci> socs3 </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
